"""The client of a key server (docs/reference/keyserver-api.md)."""
