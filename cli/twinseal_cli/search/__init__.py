"""The implementation of `twinseal search`."""
