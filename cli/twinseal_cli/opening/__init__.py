"""The implementation of `twinseal open`, separate from its options as it is slow to import."""
