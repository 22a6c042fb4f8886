"""Request authentication and rate limits."""
