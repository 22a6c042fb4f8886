"""The sealed container format, independent of MIME (docs/reference/format.md)."""
