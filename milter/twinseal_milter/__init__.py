"""The MTA interface: mail arrives by LMTP or the milter protocol and is re-injected by SMTP."""
