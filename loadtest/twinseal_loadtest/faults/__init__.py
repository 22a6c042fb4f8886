"""Fault injection while mail flows through Exim or Postfix, and an audit of the deliveries."""
