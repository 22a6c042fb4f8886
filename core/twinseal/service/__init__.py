"""Process supervision, health checks, metrics and logs for the gateway and the key server."""
