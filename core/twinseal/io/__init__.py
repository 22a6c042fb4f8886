"""Streams, atomic files, background writing and bounded remote calls."""
