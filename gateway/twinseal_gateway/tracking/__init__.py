"""The gateway's part of mail tracking."""
