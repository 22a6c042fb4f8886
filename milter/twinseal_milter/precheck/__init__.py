"""The precheck: Exim's DATA ACL asks whether a message may skip LMTP and re-injection."""
