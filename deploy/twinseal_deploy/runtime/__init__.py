"""Steps that run before the services start, in containers and under systemd."""
