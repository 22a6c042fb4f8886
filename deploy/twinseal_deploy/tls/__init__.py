"""Issuing and renewing a site's TLS certificates."""
