"""The `twinseal` command."""
