"""Building an S/MIME copy of a message."""

from collections.abc import Callable, Iterator, Sequence

from twinseal.directory.smime import SmimeRecord
from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.mail.headers import Headers
from twinseal.service import metrics
from twinseal.smime.algorithms import Algorithms
from twinseal.smime.writing import protect_message
from twinseal_gateway.methods.smime.identities import Signer
from twinseal_gateway.methods.smime.records import parse_chain
from twinseal_gateway.methods.smime.reencoding import read_relay_safe_message
from twinseal_gateway.pipeline.authentication_results import is_forged_authentication_results
from twinseal_gateway.pipeline.message_context import MessageContext

_HIDDEN_SUBJECT = "Encrypted message"


def create_writer(
    context: MessageContext,
    signer: Signer | None,
    recipients: Sequence[SmimeRecord],
    algorithms: Algorithms,
    *,
    shows_subject: bool = True,
) -> Callable[[WriteFunction], None]:
    message = context.message
    is_exposed = not recipients and algorithms.signature_format == "detached"

    def write_to(write: WriteFunction) -> None:
        original_headers, body = (
            read_relay_safe_message(message)
            if is_exposed
            else (message.headers, message.read_body())
        )
        headers = Headers(
            original_headers.filter_fields(
                lambda each: not is_forged_authentication_results(each, context.keyrings)
            )
        )
        stopwatch = context.lookup_stopwatch.copy()
        stopwatch.scheme = "smime"

        def read_body() -> Iterator[bytes]:
            for block in body:
                stopwatch.size += len(block)
                yield block

        pieces = protect_message(
            headers,
            read_body(),
            signer.identity if signer else None,
            [parse_chain(each)[0] for each in recipients],
            algorithms,
            outer_subject=None if shows_subject else _HIDDEN_SUBJECT,
            reply_certificate=signer.reply_certificate if signer else None,
            stopwatch=stopwatch,
        )
        with BackgroundWriter() as writer:
            writer.write_all(pieces, write)
        metrics.record_latencies(stopwatch, "gateway")

    return write_to
