"""`twinseal check --live`: health checks of a running site."""
