"""Each target has DICTIONARY, `generate_seeds` and `check_input`, which returns an outcome."""

TARGETS = (
    *("container", "records", "mail", "data", "bdat", "smime", "fields", "parts", "calendar"),
    *("content", "openpgp", "dkim", "pki", "keys", "statements", "accounts", "logs"),
    *("mta", "keyserver"),
)
