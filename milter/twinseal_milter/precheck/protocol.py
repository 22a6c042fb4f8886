"""The request that follows the command XPRECHECK, and its reply. exim-parts.j2 is the client.

Both are one line of comma-separated base64 fields. A small body is the last field. Any other is
sent only after the reply 354, so no message text is ever read as a command. Header and body have
LF line ends, as in Exim's spool.
"""

import hmac
import re
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from twinseal import limits
from twinseal.io.base64_lines import CRLF, LF
from twinseal.mail.headers import Headers
from twinseal_gateway.model import RelayPermission

# Exim silently truncates $message_headers_raw at 64 KiB.
_MAX_HEADER_BYTES = 60 * limits.KIB
# Exim joins $recipients with ", ", which a quoted local part could contain.
_PLAIN_ADDRESS = re.compile(r'[^\s"\\<>,]+')
_TRACE_FIELDS = ("received", "received-spf", "authentication-results")  # each server adds its own


class PrecheckRequest(NamedTuple):
    secret: str
    auth_parameter: str  # as in LMTP's MAIL command
    sender: str
    recipients: Sequence[str]
    header: bytes  # with the empty line that ends it
    body_size: int
    body: bytes  # if empty, `body_size` bytes follow the reply 354

    @classmethod
    def parse(cls, line: bytes) -> Self:
        """Raises ValueError unless `line` describes the message exactly."""
        fields = [b64decode(each, validate=True) for each in line.rstrip().split(b",")]
        secret, auth_parameter, sender, addresses, size, header, acl_fields, body = fields
        recipients = list(dict.fromkeys(addresses.decode().split(", ")))
        if not all(map(_PLAIN_ADDRESS.fullmatch, recipients)):
            raise ValueError("a recipient has a quoted local part")
        if len(header) > _MAX_HEADER_BYTES or len(recipients) > limits.RECIPIENTS:
            raise ValueError("the header or the recipient list is too long")
        if not size.isdigit() or len(body) not in (0, int(size)):
            raise ValueError("the body size is not a number, or is not that of the body")
        # $headers_added doubles the line ends inside a field, and omits the last one.
        if acl_fields:
            acl_fields = acl_fields.replace(LF * 2, LF).rstrip(LF) + LF
            header += acl_fields
            _check_field_order(header, acl_fields)
        envelope = (secret.decode(), auth_parameter.decode(), sender.decode(), recipients)
        return cls(*envelope, header + LF, int(size), body)


class Approval(NamedTuple):
    """The state that re-injection would have left in Exim."""

    permission: RelayPermission
    origin: str  # the AUTH= value for the members of an alias, or ""
    directory_users: Sequence[str]
    remote_recipients: Sequence[str]  # may leave although `permission` is INSIDE
    added_fields: bytes

    def format_reply(self, queue_id: str, secret: str) -> str:
        """Authenticated with the re-injection `secret`, whose authority it has.

        Exim's ${hmac} has no newer hash than SHA-1, which is sound in HMAC (RFC 6194 section 3.3).
        """
        fields = reversed([each.raw for each in Headers(self.added_fields).fields])
        values = [
            self.permission.encode(),
            self.origin.encode(),
            _format_addresses(self.directory_users),
            _format_addresses(self.remote_recipients),
            b"".join(b":at_start:" + each.replace(CRLF, LF) for each in fields),
        ]
        payload = ",".join(b64encode(each).decode() for each in values)
        tag = hmac.new(secret.encode(), f"precheck,{queue_id},{payload}".encode(), "sha1")
        return f"250 2.0.0 unchanged:{tag.hexdigest()},{payload}"


def _check_field_order(header: bytes, acl_fields: bytes) -> None:
    """$headers_added omits the position, which decides between fields of one name (RFC 6376 5.4.2).

    Raises ValueError if a name in `acl_fields` occurs more than once in `header`.
    """
    counts = Counter(each.name for each in Headers(header).fields)
    names = {each.name for each in Headers(acl_fields).fields}.difference(_TRACE_FIELDS)
    if any(counts[name] > 1 for name in names):
        raise ValueError("an ACL adds a field whose name is already in the header")


def _format_addresses(addresses: Iterable[str]) -> bytes:
    return "".join(f" <{each}>" for each in addresses).encode()
