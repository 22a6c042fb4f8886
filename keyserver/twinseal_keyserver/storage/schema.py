"""The tables. A change here needs a migration; a test compares the two."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text, false

metadata = MetaData()

# One row. Every write transaction updates it first, which serializes writes across nodes.
directory = Table(
    "directory",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("changes", BigInteger, nullable=False),
    Column("secret_keys", Text, nullable=False),  # a key file, encrypted with directory_secret
    Column("chain", Text, nullable=False),  # JSON: the first key, then the successions
)

# Every key that was ever published. Rows are never deleted.
keys = Table(
    "keys",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("published", BigInteger, nullable=False),
    Column("expires", BigInteger, index=True),
    Column("succession", Text),
    Column("warned_days", Integer),
    Column("published_change", BigInteger),  # orders keys that were published in the same second
    Column("ended", BigInteger),  # unless current: the latest date of mail that it may have signed
    Column("notice_due", BigInteger, index=True),  # when the rotation notice is next due
    Index("ix_keys_state", "status", "kind", "name", "expires"),  # counts without reading `text`
)

# The latest key of each address or domain, whatever its status. The directory's has the name "".
holders = Table(
    "holders",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("delivery", Text, nullable=False),
)

enrolments = Table(
    "enrolments",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("address", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("replaces", Text),
    Column("code_hash", Text),  # null once the code is used, while an admin's approval is awaited
    Column("wrong_codes", Integer, nullable=False),
    Column("expires", BigInteger, nullable=False, index=True),
)

# Expiring counters: one row for each mail sent and each request nonce used.
marks = Table(
    "marks",
    metadata,
    Column("name", Text, nullable=False, index=True),
    Column("expires", BigInteger, nullable=False, index=True),
)

partners = Table(
    "partners",
    metadata,
    Column("domain", Text, primary_key=True),
    Column("url", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("ca", Text),
    Column("document", Text, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("change", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("detail", Text, nullable=False),
    Index("ix_audit_time", "time", "change", "position"),
    Index("ix_audit_actor", "actor", "time", "change", "position"),
    Index("ix_audit_action", "action", "time", "change", "position"),
)

console_sessions = Table(
    "console_sessions",
    metadata,
    Column("id", Text, primary_key=True),  # derived from the cookie, which is not stored
    Column("identity", Text, nullable=False),  # JSON: a token's digest, or the provider's claims
    Column("created", BigInteger, nullable=False),
    Column("used", BigInteger, nullable=False),
)

# The columns of twinseal.directory.openpgp.OpenPgpRecord, with its bytes in base64, and three more.
smime_certificates = Table(
    "smime_certificates",
    metadata,
    Column("name", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("public", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("expires", BigInteger, nullable=False),
    Column("warned_days", Integer),
    Column("change", BigInteger, nullable=False, index=True),
)

openpgp_keys = Table(
    "openpgp_keys",
    metadata,
    Column("address", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("public", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("mutual", Boolean, nullable=False),
    Column("seen", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("conflict", Text, index=True),  # the fingerprint of an offered key that was ignored
    Column("wkd", Text, index=True),
    Column("change", BigInteger, nullable=False, index=True),
    Column("expires", BigInteger, nullable=False, server_default="0", index=True),
    Column("warned_days", Integer),
)

# A cancelled code keeps its row, so that an add-on can learn of the cancellation.
access_codes = Table(
    "access_codes",
    metadata,
    Column("handle", Text, primary_key=True),
    Column("domain", Text, nullable=False),
    Column("sender", Text, nullable=False),
    Column("recipient", Text, nullable=False),  # empty for an add-on's code, as is the secret
    Column("secret", Text, nullable=False),
    Column("told", Boolean, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    # The address that replies are from: set by the add-on, or by a gateway code's first reply.
    Column("holder", Text, nullable=False, server_default="", index=True),
    Column("has_replied", Boolean, nullable=False, server_default=false()),
    Index("ix_access_codes_pair", "sender", "recipient"),
)

# A container in the link store. Its id is a hash of the upload's token.
link_blobs = Table(
    "link_blobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("domain", Text, nullable=False),
    Column("sender", Text, nullable=False, index=True),
    Column("login", Text, nullable=False, index=True),  # as an address
    Column("message_id", Text, nullable=False, index=True),
    Column("size", BigInteger, nullable=False),  # during the upload, the reserved bytes
    Column("state", Text, nullable=False),
    Column("created", BigInteger, nullable=False, index=True),
    Column("deadline", BigInteger, nullable=False),  # of an upload, or of a deleted blob's rows
    Column("sender_token", Text, nullable=False, index=True),  # in the URL of the sender's page
    Column("notice_due", BigInteger, index=True),  # when to mail that URL
    Index("ix_link_blobs_deadline", "state", "deadline"),
)

# One recipient's link to a blob. Its reference is a hash of the id in the link.
links = Table(
    "links",
    metadata,
    Column("reference", Text, primary_key=True),
    Column("blob_id", Text, nullable=False, index=True),
    Column("recipient", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("expires", BigInteger, nullable=False),
    Column("fetched", BigInteger),
    Column("ended", BigInteger),
    Column("notice_due", BigInteger, index=True),  # when to tell the sender of its expiry
    Index("ix_links_expiry", "state", "expires"),
)

# The local addresses that mail under a code has shown to its holder, who may reply to them.
reply_recipients = Table(
    "reply_recipients",
    metadata,
    Column("handle", Text, primary_key=True),
    Column("address", Text, primary_key=True),
)

# The state that a person's computers share: a container in base64, which the server cannot open.
sync_states = Table(
    "sync_states",
    metadata,
    Column("address", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("container", Text, nullable=False),
)

# The input from which `accounts` is built: one row each for LDAP, the CSV file and offboardings.
account_sources = Table(
    "account_sources",
    metadata,
    Column("name", Text, primary_key=True),
    Column("records", Text, nullable=False),  # JSON
)

# Each row's `data` is the JSON of a twinseal.accounts.model.Account.
accounts = Table(
    "accounts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("data", Text, nullable=False),
)

account_addresses = Table(
    "account_addresses",
    metadata,
    Column("address", Text, primary_key=True),
    Column("account_id", Text, nullable=False),
)

# One row: the version of `accounts`, and the result of the latest LDAP synchronization.
account_status = Table(
    "account_status",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("version", Text, nullable=False),  # random, so that it never repeats after a restore
    Column("attempted", BigInteger, nullable=False),
    Column("succeeded", BigInteger, nullable=False),
    Column("error", Text, nullable=False),
    Column("alerted", BigInteger, nullable=False),  # when the postmaster was last sent `error`
)
