"""The subset of RFC 5322 and MIME that carries a container. Parsing preserves every byte."""
