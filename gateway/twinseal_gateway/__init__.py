"""One message in; a decision for each recipient, and the copies, out. No sockets to an MTA."""
