"""Planning and delivering the outgoing messages for one incoming message."""
