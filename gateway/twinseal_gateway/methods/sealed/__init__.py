"""Sealed mail, to the key of a person or of a gateway."""
