"""The suites of `twinseal bench`."""
