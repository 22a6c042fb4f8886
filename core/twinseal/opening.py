"""Opening a sealed mail message."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import IO

from twinseal.access_code import AccessCode
from twinseal.container.reader import ContainerContents, read_container
from twinseal.errors import LimitError, OpenFailedError, Stage
from twinseal.io.output import copy_spool, create_spool
from twinseal.io.streams import read_blocks
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal.mail.dates import read_message_times
from twinseal.mail.headers import Headers
from twinseal.mail.outer import find_container
from twinseal.protection import is_weaker
from twinseal.stopwatch import Step, Stopwatch
from twinseal.trust import TrustResolver, Verdict, compute_verdict, trust_keys


@dataclass(frozen=True)
class OpenedMessage:
    """The result for a message that passed every check. Others raise `OpenFailedError`."""

    verdict: Verdict
    contents: ContainerContents
    headers: Headers
    changed_outer_fields: tuple[
        str, ...
    ]  # "From" and "Reply-To", if the outer value differs from the inner


def open_message(
    source: IO[bytes],
    target: IO[bytes],
    keys: Sequence[SecretKey | AccessCode],
    trust: TrustResolver | None = None,
) -> OpenedMessage:
    """Decrypt `source` to `target`. Nothing is written until every check has passed.

    If `trust` is None, only `keys` are trusted as signers.
    """
    with create_spool() as spool:
        opened = open_to_spool(read_blocks(source), spool, keys, trust)
        copy_spool(spool, target)
    return opened


def open_to_spool(
    source: Iterable[bytes],
    spool: IO[bytes],
    keys: Sequence[SecretKey | AccessCode],
    trust: TrustResolver | None = None,
    *,
    addresses: Sequence[str] = (),
    max_bytes: int | None = None,
    stopwatch: Stopwatch | None = None,
    received: int | None = None,
    limits_fields: bool = False,
) -> OpenedMessage:
    """Like `open_message`, without the final copy. Keep `spool` private unless this returns.

    A gateway key opens the message for `addresses`, by default those in the outer To and Cc.
    `received` is the arrival time, by default the date in the first Received field.
    With `limits_fields`, a message with too many inner header fields fails before they are parsed.
    """
    timer = stopwatch or Stopwatch()
    own_keys = [key.public for key in keys if isinstance(key, SecretKey)]
    outer, container = find_container(source)
    if outer and not addresses and any(key.kind is Kind.GATEWAY for key in own_keys):
        addresses = outer.get_addresses("to", "cc")
    contents = read_container(
        container, keys, spool, addresses=addresses, max_bytes=max_bytes, stopwatch=timer
    )
    spool.flush()
    inner = Headers(contents.head)
    if limits_fields:
        try:
            inner.check_field_count()
        except LimitError as error:
            raise OpenFailedError(Stage.RECORDS, str(error)) from None
    changed_fields = tuple(
        name
        for name in ("From", "Reply-To")
        if outer and outer.get_addresses(name.lower()) != inner.get_addresses(name.lower())
    )
    times = read_message_times(inner, outer, received)
    verdict = timer.measure_call(
        Step.LOOKUP,
        compute_verdict,
        contents.signer,
        inner.author,
        trust or trust_keys(own_keys),
        times,
        contents.recipients,
    )
    weakest = contents.header.weakest_scheme
    if stronger_schemes := sorted(
        scheme for scheme in contents.schemes if is_weaker(weakest, scheme)
    ):
        strongest = stronger_schemes[-1]
        note = f"protection is {weakest}, not {strongest}, because of another recipient's key"
        verdict = replace(verdict, reason=f"{verdict.reason} ({note})")
    return OpenedMessage(verdict, contents, inner, changed_fields)
