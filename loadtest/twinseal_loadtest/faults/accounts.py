"""The campaign's addresses. Each takes a different path through the gateway."""

AUTHOR = "alice@a.test"
OWN_KEY, NO_KEY_INSIDE, BEHIND_GATEWAY = "bob@a.test", "lee@a.test", "carol@b.test"
OPENPGP, REFUSED, PINNED = "dave@c.test", "erin@c.test", "fay@c.test"
BY_CODE, BY_LINK = "gus@c.test", "ola@c.test"
CODE_HOLDER = "pat@c.test"  # replies from the reader, and gets the answers
PLAIN_SENDER = "quinn@c.test"
FORWARDED, FORWARDED_TO = "to-hal@a.test", "hal@c.test"
LOCAL_ALIAS, ALIAS_MEMBER = "sales@a.test", "sam@a.test"
INCOMING, INCOMING_ALIAS = "kim@a.test", "office@a.test"  # for OpenPGP and S/MIME from outside
GROUP = "team@a.test"
MEMBER_WITH_KEY, MEMBER_WITHOUT_KEY, EXTERNAL_MEMBER = "tom@a.test", "una@a.test", "val@c.test"
# Policy allows plaintext to both. TAGGED_ONLY receives only tagged mail, which must be refused.
TAGGED_ONLY, SILENT_WKD = "ivy@c.test", "jo@d.test"
DOMAIN_KEY = "max@e.test"
# The second has a certificate whose OCSP responder never answers.
SMIME, SILENT_OCSP = "frank@c.test", "ned@c.test"
ARCHIVE = "archive@c.test"

JOURNALLED = (SMIME, BY_LINK)
NEEDS_READER = (BY_CODE, BY_LINK, CODE_HOLDER)
MEMBERS = {
    FORWARDED: [FORWARDED_TO],
    LOCAL_ALIAS: [ALIAS_MEMBER],
    INCOMING_ALIAS: [INCOMING],
    GROUP: [MEMBER_WITH_KEY, MEMBER_WITHOUT_KEY, EXTERNAL_MEMBER],
}
