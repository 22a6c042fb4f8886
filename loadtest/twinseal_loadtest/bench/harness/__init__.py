"""Clients, sinks and result types that the suites share."""
