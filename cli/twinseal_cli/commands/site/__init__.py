"""Commands for mail admins."""
