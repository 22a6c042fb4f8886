"""Mail that its sender sealed with an access code: the gateway changes only what is around it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from twinseal import access_code
from twinseal.container.header import Header
from twinseal.container.stanzas import SCHEME_IDS
from twinseal.directory.statements import LookupResponse
from twinseal.errors import LookupFailedError, OpenFailedError
from twinseal.io.background_writer import WriteFunction
from twinseal.io.base64_lines import CRLF, encode_stream
from twinseal.io.streams import BlockReader, Piece
from twinseal.mail.headers import Headers
from twinseal.mail.notices import Language
from twinseal.mail.outer import build_container_wrapper, find_container, normalize_fields
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods.access_code.language import group_by_language, select_language
from twinseal_gateway.methods.access_code.links import LinkPlanner, measure_output
from twinseal_gateway.model import HOP_REQUIRED, Message, Plan, Rejection, RelayPermission
from twinseal_gateway.pipeline.authentication_results import is_forged_authentication_results
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.message_context import MessageContext

# These describe the body that is replaced. So do all fields named Content-*.
_BODY_FIELDS = ("mime-version", "dkim-signature")


def plan_presealed_copies(
    context: MessageContext, keys: KeyResolver, links: LinkPlanner, recipients: Sequence[str]
) -> Plan:
    """Steps for the code recipients who need a link or a translation. Others are left out.

    The add-on seals to every key that the key server gives, so a recipient without one has a code.
    """
    if not (context.author and keys.directory and _has_code_stanza(context.message)):
        return
    if context.is_precheck:
        yield Rejection(recipients, HOP_REQUIRED)
        return
    if not (reader_url := keys.get_reader_url()):
        return
    relayed = context.build_relayed_copy(recipients, RelayPermission.ANYWHERE, "relayed")
    linked = links.select_recipients(context, recipients, partial(measure_output, relayed.write_to))
    translated = [each for each in recipients if select_language(context, each) != "en"]
    candidates = list(dict.fromkeys([*linked, *translated]))
    responses = keys.directory.look_up_addresses(context.addresses[each] for each in candidates)
    keyless = []
    for recipient in candidates:
        match responses[context.addresses[recipient]]:
            case LookupFailedError() as error if recipient in linked:
                yield Rejection([recipient], get_error_reply(error))
            case LookupResponse(holder=None, expansion=None):
                keyless.append(recipient)
    fields = _copy_outer_fields(context)
    if linked := [each for each in linked if each in keyless]:

        def write_container(write: WriteFunction) -> None:
            for block in _read_container(context.message):
                write([block])

        yield from links.plan_notices(context, linked, write_container, fields, reader_url)
    attached = [each for each in keyless if each not in linked]
    for language, group in group_by_language(context, attached).items():
        read_pieces = partial(_replace_notice, context.message, fields, reader_url, language)
        sender = context.envelope.sender
        yield build_copy(read_pieces, group, sender, RelayPermission.ANYWHERE, "relayed")


def _read_container(message: Message) -> Iterator[bytes]:
    return find_container(message.read_blocks())[1]


def _has_code_stanza(message: Message) -> bool:
    """False for OpenPGP and S/MIME, which are never multipart/mixed with a container."""
    try:
        header = Header.read(BlockReader(_read_container(message)))
    except OpenFailedError:
        return False
    return any(each.scheme_id == SCHEME_IDS[access_code.SCHEME] for each in header.stanzas)


def _copy_outer_fields(context: MessageContext) -> bytes:
    headers = context.message.headers
    kept = headers.filter_fields(
        lambda field: not is_forged_authentication_results(field, context.keyrings)
    )
    names = {field.name for field in headers.fields if not field.name.startswith("content-")}
    return normalize_fields(Headers(kept), names - {"", *_BODY_FIELDS})


def _replace_notice(
    message: Message, fields: bytes, reader_url: str, language: Language
) -> Iterator[Piece]:
    prefix, suffix = build_container_wrapper(fields, CRLF, reader_url, language)
    return chain([prefix], encode_stream(_read_container(message), CRLF), [suffix])
