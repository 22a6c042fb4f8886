"""The outcome for each recipient of an incoming S/MIME message."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import IO

from twinseal.address import get_domain
from twinseal.directory.smime import SmimeRecord
from twinseal.errors import OpenFailedError
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.service import metrics
from twinseal.smime.detection import LayerKind, detect_layer
from twinseal.smime.errors import NoDecryptionKeyError
from twinseal.smime.unwrapping import UnwrappedMessage, unwrap_to_spool
from twinseal.smime.verdict import compute_verdict
from twinseal.stopwatch import Step, Stopwatch
from twinseal.trust import Verdict
from twinseal_gateway.methods.smime.correspondents import add_responder_hint
from twinseal_gateway.methods.smime.keys import SmimeKeys
from twinseal_gateway.model import Message, Origin
from twinseal_gateway.pipeline.authentication_results import SIGNED_ONLY_PROPERTY
from twinseal_gateway.pipeline.copies import build_notice
from twinseal_gateway.pipeline.decryption import (
    DecryptionResult,
    Opened,
    ReadMessage,
    Unopened,
    sanitize_message,
)
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.content import decode_field

_NO_KEY = Unopened("none", "the gateway has none of its S/MIME keys for this recipient")
_NO_INNER_KEY = "it is encrypted twice, and the gateway has no key for the inner layer"
_WRAPPED = "other content was added around its encrypted part, and could make it leak"
_FAILED_TEXT = """\
An encrypted message arrived for you, but it could not be decrypted:

{reason}.

It is attached as original.eml. Ask the sender to send it again, or give
it to your mail administrator."""


class _OutcomeKnownError(Exception):
    """The outcome needs no decryption, as when another recipient had the same content key."""

    def __init__(self, outcome: DecryptionResult) -> None:
        self.outcome = outcome


class MessageOpener:
    """With `read_part`, that is opened in place of the message: see `find_wrapped_envelope`."""

    def __init__(
        self,
        context: MessageContext,
        keys: SmimeKeys,
        received: int | None,
        read_part: ReadMessage | None = None,
    ) -> None:
        self._read_source = read_part or context.message.read_blocks
        self._refuses_content = bool(read_part) and received is not None  # unless an admin asks
        self._context, self._keys, self._received = context, keys, received
        self._author = context.message.headers.author
        self._trust = keys.correspondents.get_trust_store(self._author)
        self._outcomes_by_key: dict[bytes, DecryptionResult] = {}
        self._common_outcome: DecryptionResult | None = None  # one that no key affects
        self._spool: IO[bytes] | None = None  # reused until it holds a plaintext

    def open_message(
        self, addresses: Mapping[str, str]
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        """A recipient gets plaintext only by a key of their own, or of their domain."""
        get_outcome = cache(self._open_with_records)
        groups: defaultdict[DecryptionResult, list[str]] = defaultdict(list)
        for recipient, address in addresses.items():
            records = self._keys.identities.get_decryption_records(address)
            groups[self._common_outcome or get_outcome(records)].append(recipient)
        envelope = self._context.envelope
        is_first_inbound_pass = envelope.origin is Origin.INBOUND and not envelope.is_expanded
        for outcome, recipients in groups.items():
            if is_first_inbound_pass or outcome is not self._common_outcome:
                yield recipients, outcome

    def _open_with_records(self, records: tuple[SmimeRecord, ...]) -> DecryptionResult:
        identities = list(map(self._keys.identities.get_identity, records))
        learned = self._keys.correspondents.get_learned_certificates(self._author)
        spool = self._spool = self._spool or self._context.create_spool()
        spool.seek(0)
        spool.truncate()
        content_keys, stopwatch = list[bytes](), Stopwatch()

        def check_content_key(key: bytes) -> None:
            if self._refuses_content:
                raise _OutcomeKnownError(self._wrapped_outcome)
            if key in self._outcomes_by_key:
                raise _OutcomeKnownError(self._outcomes_by_key[key])
            content_keys.append(key)

        try:
            unwrapped = unwrap_to_spool(
                self._read_source,
                spool,
                identities,
                [*self._trust.certificates, *learned],
                stopwatch=stopwatch,
                on_content_key=check_content_key,
            )
        except _OutcomeKnownError as known:
            return known.outcome
        except NoDecryptionKeyError:
            # Inside an envelope, a different reply would reveal what that decrypted to.
            return self._build_failure(_NO_INNER_KEY) if content_keys else _NO_KEY
        except OpenFailedError as error:
            if not content_keys and self._is_enveloped():  # such as an unsupported cipher
                return self._build_failure(str(error)) if records else Unopened("fail", str(error))
            if not content_keys:
                self._common_outcome = Unopened("fail", str(error))
                return self._common_outcome
            outcome: DecryptionResult = self._build_failure(str(error))
        else:
            verdict = self._evaluate_message(unwrapped, stopwatch, spool.tell())
            if not unwrapped.is_encrypted:
                self._common_outcome = _build_signed_only_outcome(verdict, unwrapped)
                return self._common_outcome
            outcome, self._spool = Opened(verdict, partial(_read_plaintext, Message(spool))), None
            if sum(layer.is_encrypted for layer in unwrapped.layers) > 1:
                return outcome  # the inner envelope may be for this recipient alone
        self._outcomes_by_key[content_keys[-1]] = outcome
        return outcome

    def _evaluate_message(
        self, unwrapped: UnwrappedMessage, stopwatch: Stopwatch, size: int
    ) -> Verdict:
        verdict = stopwatch.measure_call(
            Step.LOOKUP, compute_verdict, unwrapped, self._trust, self._received
        )
        verdict = replace(verdict, reason=add_responder_hint(verdict.reason))
        signers = [each.certificate for each in unwrapped.plaintext_signatures if each.certificate]
        if verdict.verified and any(
            self._keys.correspondents.is_removed(verdict.author or "", each) for each in signers
        ):
            verdict = Verdict(
                False, "an admin has removed its signer's certificate", verdict.author
            )
        stopwatch.scheme, stopwatch.size = "smime", size
        metrics.record_latencies(stopwatch, "gateway")
        author = verdict.author if verdict.verified else None
        may_learn = self._keys.settings.learn and self._received is not None
        if may_learn and author and get_domain(author) not in self._context.keyrings:
            signatures = unwrapped.plaintext_signatures
            certificates = {c.dump(): c for each in signatures for c in each.trailer.certificates}
            self._keys.correspondents.learn_certificates(
                author, list(certificates.values()), fetches_issuers=not unwrapped.is_malleable
            )
        return verdict

    def _is_enveloped(self) -> bool:
        message = self._context.message
        return (
            detect_layer(message.headers, BlockReader(message.read_body())) is LayerKind.ENVELOPED
        )

    @cached_property
    def _wrapped_outcome(self) -> Unopened:
        return self._build_failure(_WRAPPED)

    def _build_failure(self, reason: str) -> Unopened:
        """It arrives in a notice, like unverified mail, so no automatic reply can differ."""
        message, domain = self._context.message, self._context.home_domain

        def read_notice() -> Iterator[bytes]:
            original = sanitize_message(
                message.headers, message.read_body(), message.headers.line_end
            )
            subject, text = (
                "Message that could not be decrypted",
                _FAILED_TEXT.format(reason=reason),
            )
            return build_notice(domain, subject, text, {"original.eml": original})

        return Unopened("fail", reason, read_notice, may_refuse=False)


def _find_changed_field(message: UnwrappedMessage) -> str | None:
    """A signed field whose outer value differs. Clients show the outer one."""
    inner, outer = message.headers, message.outer_headers
    subjects = (
        [(decode_field(value) or value).split() for value in each.get_values("subject")]
        for each in (inner, outer)
    )
    if next(subjects) != next(subjects):
        return "Subject"
    for name in ("To", "Cc", "Reply-To"):
        if set(inner.get_addresses(name.lower())) != set(outer.get_addresses(name.lower())):
            return name
    return None


def _build_signed_only_outcome(verdict: Verdict, message: UnwrappedMessage) -> Unopened:
    if verdict.verified and (name := _find_changed_field(message)):
        verdict = Verdict(False, f"its {name} differs from the signed one", verdict.author)
    metrics.get_verdict_counter("verified" if verdict.verified else "unverified").inc()
    reason = f"not encrypted, {verdict.reason}"
    if verdict.verified and verdict.author:
        properties = (("header.from", verdict.author), SIGNED_ONLY_PROPERTY)
        return Unopened("pass", reason, properties=properties)
    return Unopened("neutral", reason, properties=(SIGNED_ONLY_PROPERTY,))


def _read_plaintext(message: Message) -> Iterator[bytes]:
    """The pipeline restores the outer Received fields, and the DKIM signature no longer holds."""
    headers = Headers(message.headers.remove_fields("received|dkim-signature"))
    return sanitize_message(headers, message.read_body(), message.headers.line_end)
