"""Commands for demos, load tests and benchmarks."""
