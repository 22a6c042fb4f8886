"""Commands for keys and messages."""
