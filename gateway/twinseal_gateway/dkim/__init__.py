"""DKIM (RFC 6376) with dkimpy and a streaming body hash."""
