"""The cryptosystems that the papers benchmark. Several are deliberately insecure."""
