"""The link store: sealed containers that recipients download in place of an attachment."""
