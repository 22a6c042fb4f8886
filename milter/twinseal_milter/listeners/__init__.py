"""The listeners on which the gateway receives mail and policy queries."""
