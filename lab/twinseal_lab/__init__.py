"""Reproductions of five papers' RSA and ECC benchmarks. Not safe for production use."""
