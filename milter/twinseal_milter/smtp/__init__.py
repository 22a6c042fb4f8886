"""The streaming SMTP and LMTP client and server."""
