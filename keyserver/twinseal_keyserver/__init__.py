"""The key server: enrolment, look-up and revocation (docs/reference/keyserver-api.md)."""
