"""Sealing with an access code, for recipients who have no key."""
