"""The outcome for each recipient of an incoming message that contains OpenPGP ciphertext."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import IO

from twinseal import limits
from twinseal_gateway.entities import Entity, read_range
from twinseal_gateway.methods.openpgp.composing import (
    compose_message,
    compose_part,
    get_safe_filename,
)
from twinseal_gateway.methods.openpgp.decrypting import (
    Decryption,
    DecryptionBudget,
    Failure,
    Plaintext,
)
from twinseal_gateway.methods.openpgp.gnupg_keys import Key
from twinseal_gateway.methods.openpgp.keys import Correspondent, OpenPgpKeys
from twinseal_gateway.methods.openpgp.scanning import Ciphertext, Scan, scan_message
from twinseal_gateway.model import Message
from twinseal_gateway.pipeline.copies import build_notice
from twinseal_gateway.pipeline.decryption import (
    DecryptionResult,
    PartlyOpened,
    ReadMessage,
    Unopened,
    sanitize_message,
)

type _Results = tuple[Plaintext | Failure | None, ...]  # one for each ciphertext

_MAX_RETAINED_CIPHERTEXT_BYTES = limits.MIB  # a larger one would double the size of the notice
_REMOVED_PART = b"""\
Content-Type: text/plain\r
\r
[The gateway has decrypted this part, and attached it to its notice.]\r
"""
_PARTLY_OPENED = "only part of it is encrypted, and no signature covers the rest"
_PARTLY_OPENED_TEXT = """\
A message arrived for you{origin}, of which only part is encrypted.
It is attached as original.eml. Anyone could have written its unencrypted
parts, or copied the encrypted ones into it from other mail.

{details}"""
_FAILED_TEXT = """\
An encrypted message arrived for you{origin}, but it could not be decrypted.

{details}

It is attached as original.eml. Ask the sender to send it again, or give
it to your mail administrator."""


def open_openpgp(
    message: Message,
    addresses: Mapping[str, str],
    keys: OpenPgpKeys,
    domain: str,
    new_spool: Callable[[], IO[bytes]],
    max_bytes: int,
) -> Iterator[tuple[list[str], DecryptionResult]]:
    """`addresses` maps recipients to canonical addresses. Yields nothing without ciphertext."""
    scan = scan_message(message)
    if not scan.ciphertexts:
        if scan.has_version_part:
            yield list(addresses), Unopened("none", "its PGP/MIME part holds no OpenPGP ciphertext")
        return
    budget, total_bytes = (
        DecryptionBudget(max_bytes),
        sum(each.encoded_bytes for each in scan.ciphertexts),
    )
    find_signers = cache(partial(_find_signers, keys, message.headers.author))
    decryptions = [
        Decryption(
            each,
            keys.gnupg,
            partial(find_signers, each.message_headers.author),
            new_spool,
            budget,
            cpu_share=each.encoded_bytes / total_bytes,
        )
        for each in scan.ciphertexts
    ]

    @cache
    def decrypt_parts(secret_keys: tuple[Key, ...]) -> _Results:
        return tuple(decryption.decrypt_with_keys(secret_keys) for decryption in decryptions)

    groups: defaultdict[_Results, list[str]] = defaultdict(list)
    for recipient, address in addresses.items():
        groups[decrypt_parts(tuple(keys.get_decryption_keys(address)))].append(recipient)
    for results, recipients in groups.items():
        yield recipients, _build_outcome(message, scan, results, domain)


def _find_signers(
    keys: OpenPgpKeys, outer_author: str | None, author: str | None
) -> Sequence[Correspondent]:
    """Do no lookups for attached messages: one message could name a hundred slow hosts."""
    if author and author == outer_author:
        return keys.find_signers(author)
    return [known] if author and (known := keys.get_stored_correspondent(author)) else []


def _build_outcome(
    message: Message, scan: Scan, results: _Results, domain: str
) -> DecryptionResult:
    if not any(results):
        return Unopened("none", _explain_missing_key(scan.ciphertexts[0]))
    if not scan.has_other_content and len(results) == 1 and isinstance(results[0], Plaintext):
        return compose_message(scan.ciphertexts[0], results[0])

    attachments: dict[str, ReadMessage] = {}
    details: list[str] = []
    removed: list[Entity] = []
    for number, (ciphertext, result) in enumerate(zip(scan.ciphertexts, results, strict=True), 1):
        label = f"Encrypted part {number}"
        label += f' ("{name}")' if (name := get_safe_filename(ciphertext)) else ""
        if isinstance(result, Plaintext):
            opened, filename = compose_part(ciphertext, result), f"decrypted-{number}.eml"
            attachments[filename] = opened.read_message
            status = "That part alone is" if opened.verdict.verified else "It is unverified:"
            details.append(f"{label} is attached as {filename}. {status} {opened.verdict.reason}.")
            is_large = ciphertext.encoded_bytes > _MAX_RETAINED_CIPHERTEXT_BYTES
            if is_large and ciphertext.entity in scan.ciphertext_only_entities:
                removed.append(ciphertext.entity)
        else:
            reason = result.reason if result else _explain_missing_key(ciphertext)
            details.append(f"{label} stays encrypted: {reason}.")
    if scan.limit_error:
        details.append(f"Any later part stays encrypted: {scan.limit_error}.")

    def read_notice(subject: str, template: str) -> Iterator[bytes]:
        author = message.headers.author
        text = template.format(
            origin=f" (its From says {author[:254]})" if author else "",
            details="\n\n".join(textwrap.fill(each, break_on_hyphens=False) for each in details),
        )
        # The original comes last, so that unclosed HTML in it cannot enclose plaintext.
        messages = {filename: read() for filename, read in attachments.items()}
        messages["original.eml"] = sanitize_message(
            message.headers, _read_body_without_entities(message, removed), message.headers.line_end
        )
        return build_notice(domain, subject, text, messages)

    if attachments:
        subject = "Message with encrypted parts"
        return PartlyOpened(_PARTLY_OPENED, partial(read_notice, subject, _PARTLY_OPENED_TEXT))
    reason = next(each.reason for each in results if isinstance(each, Failure))
    subject = "Message that could not be decrypted"
    return Unopened("fail", reason, partial(read_notice, subject, _FAILED_TEXT))


def _explain_missing_key(ciphertext: Ciphertext) -> str:
    key_ids = [each.key_id for each in ciphertext.prefix.session_keys if each.key_id]
    if not key_ids:
        return "it is encrypted with a passphrase, which the gateway does not have"
    return "the gateway has none of its OpenPGP keys for this recipient: " + ", ".join(key_ids[:8])


def _read_body_without_entities(message: Message, removed: Sequence[Entity]) -> Iterator[bytes]:
    offset = len(message.headers.raw)
    for entity in removed:
        yield from read_range(message, offset, entity.start)
        fields = (each for each in entity.headers.fields if not each.name.startswith("content-"))
        yield b"".join(each.raw for each in fields if each.name) + _REMOVED_PART
        offset = entity.stop
    yield from read_range(message, offset)
