"""Sealing an answer to someone who has replied from the browser reader."""
