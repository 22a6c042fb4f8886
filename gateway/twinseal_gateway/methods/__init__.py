"""The encryption methods. Each is a package whose `method` module defines `Method`."""

# In the order in which they are tried, each with the values that it adds to a rule's `accept`.
METHODS = {
    "sealed": ("own-key", "gateway-key"),
    "openpgp": ("openpgp",),
    "smime": ("smime",),
    "access_code": (),
    "reply_answer": (),
}
