"""Public keys, secret keys, and the files that hold them (docs/reference/format.md, "Keys")."""
