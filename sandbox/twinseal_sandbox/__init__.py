"""A complete mail system on loopback, for demos, tests and benchmarks."""
