"""DKIM verification. The first section is the DNS record of the key, and the second the message."""

import io
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric import ed25519

from fuzz.inputs import SECTION, expand_repeats, require_invariant
from support.smime import get_pki
from twinseal.errors import LimitError
from twinseal_gateway.dkim.signing import Signer, add_dkim_signatures, format_dns_record
from twinseal_gateway.dkim.verifying import verify_signatures
from twinseal_gateway.model import Message, OutgoingMessage, RelayPermission
from twinseal_gateway.pipeline.authentication_results import format_results_field

DICTIONARY = [
    *(b";", b"=", b":", b" ", b"\t", b"\r\n", b"\r\n ", b"\n", b"\r", b"\0", b"\xff", b".", b"@"),
    *(b"; l=0", b"; x=1", b"; t=s", b"; i=@x.a.test", b"; h=sha1", b"; p=", b"; q=x", b"; z=|"),
    *(b"simple", b"relaxed", b"/", b"rsa-sha1", b"ed25519", b"from", b"9" * 30, b"MAA=", b"AAAA"),
]
_BODY = b"Pay 100.\r\n"


def generate_seeds():
    raw = b"From: alice@a.test\r\nSubject: x\r\n\r\n" + _BODY
    copy = OutgoingMessage([], "", RelayPermission.ANYWHERE, "", lambda write: write([raw]))
    for key in (ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32)), get_pki().alice.key):
        pieces = []
        add_dkim_signatures(copy, [Signer("a.test", "s", key)], None).write_to(pieces.extend)
        yield format_dns_record(key).encode() + SECTION + b"".join(pieces)


def check_input(data, _typescript):
    record, _, raw = expand_repeats(data).partition(SECTION)
    try:
        message = Message(io.BytesIO(raw))
    except LimitError:
        return "past a limit"
    signatures = verify_signatures(message, SimpleNamespace(resolve_txt=lambda _name: [record]))
    field = format_results_field("b.test", *(each.to_result() for each in signatures))
    is_one_field = all(line[:1] in b" \t" for line in field.splitlines()[1:])
    require_invariant(is_one_field, "a signature's text starts another header field")
    if any(each.result == "pass" for each in signatures):
        is_genuine = b"".join(message.read_body()).rstrip(b"\r\n") == _BODY.rstrip()
        require_invariant(is_genuine and message.headers.get_values("from"), "a forgery passes")
    return signatures[0].result if signatures else "none"
