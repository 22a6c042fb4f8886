"""DKIM verification, the first step for an incoming message."""

import base64
import logging
import re
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import dkim
from dkim.util import parse_tag_value

from twinseal.errors import LookupFailedError
from twinseal.io.remote_calls import LookupPendingError, RemoteCalls
from twinseal_gateway.dkim.body_hash import BodyHash
from twinseal_gateway.dkim.signing import build_dkimpy_fields
from twinseal_gateway.dns import DnsResolver
from twinseal_gateway.model import Message
from twinseal_gateway.pipeline.authentication_results import AuthenticationResult

_Tags = dict[bytes, bytes]

_SAFE_NAME = re.compile(r"[\w.-]{1,253}")  # untrusted, and copied into Authentication-Results
_MAX_SIGNATURES = 5
_MAX_SIGNATURE_BYTES = 4096
_MAX_FIELDS = 2000
_ALGORITHMS = (b"rsa-sha256", b"ed25519-sha256")  # RFC 8301 section 3.1 rules out SHA-1
_MAX_KEY_RECORD_BYTES = 1500  # RSA-8192; verification time is cubic in the key length
# dkimpy raises built-in errors too on a malformed signature or key.
_PARSE_ERRORS = (dkim.DKIMException, ValueError, KeyError, IndexError, TypeError, AssertionError)
_SILENT_LOGGER = logging.Logger("dkimpy", logging.CRITICAL)  # it would log headers
_remote_calls = RemoteCalls()


@dataclass(frozen=True)
class Signature:
    result: str
    domain: str = ""
    selector: str = ""
    signed_fields: frozenset[str] = frozenset()

    def is_aligned_with(self, domain: str) -> bool:
        is_parent = "." in self.domain and domain.endswith(f".{self.domain}")
        return self.result == "pass" and (domain == self.domain or is_parent)

    def to_result(self) -> AuthenticationResult:
        names = {"header.d": self.domain, "header.s": self.selector}
        return AuthenticationResult(
            "dkim", self.result, "", {k: v for k, v in names.items() if _SAFE_NAME.fullmatch(v)}
        )


def verify_signatures(message: Message, dns: DnsResolver) -> list[Signature]:
    signatures = list(islice(message.headers.select_fields("dkim-signature"), _MAX_SIGNATURES))
    if not signatures:
        return []
    verifier = _Verifier(message, dns)
    # dkimpy's run time is quadratic in the signature size and in the field count.
    return [
        Signature("policy")
        if len(each.raw) > _MAX_SIGNATURE_BYTES or message.headers.field_count > _MAX_FIELDS
        else verifier.verify_signature(index)
        for index, each in enumerate(signatures)
    ]


class _Verifier:
    """The results are those of RFC 8601 section 2.7.1."""

    def __init__(self, message: Message, dns: DnsResolver) -> None:
        self._dkimpy = dkim.DKIM(logger=_SILENT_LOGGER)
        self._dkimpy.headers = build_dkimpy_fields(message.headers)
        self._dns = dns
        self._is_evicted = False
        self._get_body_hash = cache(partial(_hash_body, message))

    def verify_signature(self, index: int) -> Signature:
        signature = Signature("permerror")
        try:
            tags, covered, fields = self._dkimpy.verify_headerprep(index)
            names = (tags[b"d"].decode("ascii").lower(), tags[b"s"].decode("ascii"))
            signature = Signature("permerror", *names, frozenset(map(bytes.decode, covered)))
            return replace(
                signature, result=self._compute_result(signature, tags, covered, fields[index])
            )
        except LookupFailedError as error:
            if isinstance(error, LookupPendingError):
                self._is_evicted = True
            return replace(signature, result="temperror")
        except _PARSE_ERRORS:
            return signature

    def _compute_result(
        self, signature: Signature, tags: _Tags, covered: list[bytes], field: object
    ) -> str:
        if b"l" in tags or tags[b"a"] not in _ALGORITHMS or b"from" not in covered:
            return "policy"  # l= allows appended content (RFC 6376 section 8.2)
        record = self._fetch_key_record(signature)
        if len(record) > _MAX_KEY_RECORD_BYTES:
            return "policy"
        dkim.evaluate_pk(b"", record)  # verify_sig reports a missing or revoked key as "fail"
        if not _is_allowed_by_key(parse_tag_value(record), tags):
            return "permerror"
        expected = base64.b64decode(tags.pop(b"bh"))  # without bh, dkimpy skips the body hash
        if not self._dkimpy.verify_sig(tags, covered, field, lambda *_, **__: record):
            return "fail"
        relaxed = tags.get(b"c", b"").endswith(b"/relaxed")
        return "pass" if self._get_body_hash(relaxed) == expected else "fail"

    def _fetch_key_record(self, signature: Signature) -> bytes:
        if self._is_evicted:  # otherwise each later signature would block the MTA's connection
            raise LookupPendingError("too many DKIM lookups are pending")
        name = f"{signature.selector}._domainkey.{signature.domain}."
        records = _remote_calls.run_call(
            signature.domain, partial(self._dns.resolve_txt, name), key=name
        )
        return next(iter(records), b"")


def _is_allowed_by_key(key: _Tags, tags: _Tags) -> bool:
    """Check the key record's tags (RFC 6376 section 3.6.1) that dkimpy ignores."""

    def get_tag_values(name: bytes, default: bytes) -> list[bytes]:
        return [each.strip() for each in key.get(name, default).split(b":")]

    key_type, _, digest = tags[b"a"].partition(b"-")
    is_subdomain = tags.get(b"i", tags[b"d"]).rpartition(b"@")[2].lower() != tags[b"d"].lower()
    return (
        key_type == key.get(b"k", b"rsa")
        and digest in get_tag_values(b"h", digest)
        and not (is_subdomain and b"s" in get_tag_values(b"t", b""))
    )


def _hash_body(message: Message, relaxed: bool) -> bytes:
    body_hash = BodyHash(relaxed=relaxed)
    for block in message.read_body():
        body_hash.update(block)
    return body_hash.digest()
