"""Benchmarks that run Twinseal and its peers alternately on the same inputs."""
