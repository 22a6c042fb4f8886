"""The add-on and the browser reader that the key server serves."""
