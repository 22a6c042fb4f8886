"""Building a sealed copy, for keys and for access codes alike."""

from collections.abc import Sequence

from twinseal.address import get_domain
from twinseal.container.stanzas import Recipient
from twinseal.io.background_writer import WriteFunction
from twinseal.io.base64_lines import CRLF
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal.mail.notices import Language
from twinseal.sealing import write_bare_container, write_sealed
from twinseal.service import metrics
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import OutgoingMessage, RelayPermission
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.rules import EffectivePolicy
from twinseal_gateway.replies import create_resealing_key


def build_sealed_copy(
    context: MessageContext,
    keys: KeyResolver,
    recipients: Sequence[str],
    recipient_keys: Sequence[Recipient],
    policy: EffectivePolicy,
    reader_url: str | None = None,
    language: Language = "en",
    *,
    records_metrics: bool = True,
) -> OutgoingMessage:
    """With a `reader_url`, the notice tells the recipient to open it with an access code."""

    def write_to(write: WriteFunction) -> None:
        stopwatch = context.lookup_stopwatch.copy()
        write_sealed(
            context.message.headers,
            context.message.read_body(),
            write,
            create_resealing_key(context, keys) or _get_signing_key(keys, context.author),
            recipient_keys,
            allow_baseline=context.settings.allow_baseline_schemes,
            line_end=CRLF,
            show_subject=policy.shows_subject,
            reader=reader_url,
            language=language,
            stopwatch=stopwatch,
        )
        if records_metrics:
            metrics.record_latencies(stopwatch, "gateway")

    treatment = "code" if reader_url else "sealed"
    return OutgoingMessage(
        recipients, context.envelope.sender, RelayPermission.ANYWHERE, treatment, write_to
    )


def write_sealed_container(
    context: MessageContext,
    keys: KeyResolver,
    recipient_keys: Sequence[Recipient],
    write: WriteFunction,
) -> None:
    """The container alone, for a link."""
    stopwatch, message = context.lookup_stopwatch.copy(), context.message
    signer = _get_signing_key(keys, context.author)
    write_bare_container(
        message.headers, message.read_body(), write, signer, recipient_keys, stopwatch
    )
    metrics.record_latencies(stopwatch, "gateway")


def _get_signing_key(keys: KeyResolver, author: str | None) -> SecretKey:
    """The domain's key attests to the author, so it signs only for an authenticated one."""
    if author:
        return keys.get_signing_key(get_domain(author))
    return SecretKey.generate("", Kind.ANONYMOUS, lifetime_days=None)
