"""Limits on untrusted input, as listed in docs/reference/format.md."""

KIB = 1024
MIB = 1024 * KIB

HEADER_BYTES = MIB
OUTER_FIELD_BYTES = HEADER_BYTES - 64 * KIB  # reserves space for fields that relays add
HEADER_FIELDS = 5000  # outer fields at the gateway; allows one To field per recipient
RECIPIENTS = 1000
STANZAS = 1024
STANZA_BYTES = 2 * KIB
RECORD_BYTES = MIB
FREE_RECORDS = 1024
BYTES_PER_EXTRA_RECORD = 256
KEY_BYTES = 64 * KIB
KEY_BRACKETS = 512  # bounds nesting depth, where JSON parsers have different limits
KEY_FILE_BYTES = 4 * MIB
OUTER_PARTS = 100
LINE_BYTES = 998  # RFC 5322 section 2.1.1, less the line end
CONSOLE_UPLOAD_BYTES = 25 * MIB
CLOCK_SKEW_SECONDS = 300  # between a signed request and the key server
