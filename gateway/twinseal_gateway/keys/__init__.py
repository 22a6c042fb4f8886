"""The gateway's own keys, pinned keys and key server look-ups."""
