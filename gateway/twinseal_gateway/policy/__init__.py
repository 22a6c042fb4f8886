"""Rules and sender checks, and the decision for each recipient."""
