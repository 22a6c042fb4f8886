"""Replies from the browser reader: who may send one to whom, and handing it to the MTA."""
