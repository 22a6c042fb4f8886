"""The sandbox's mail, IMAP and DNS servers."""
