"""The Partners page: other sites' key servers, OpenPGP keys and S/MIME certificates."""

import base64
from typing import cast, get_args

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from starlette.responses import Response

from twinseal.address import canonicalize_domain, get_domain, parse_address_or_domain
from twinseal.directory import openpgp, smime
from twinseal.directory.pin import Pin, parse_fingerprint
from twinseal_keyserver.api.admin import Partner
from twinseal_keyserver.api.openpgp import Record
from twinseal_keyserver.api.smime import SmimeRecordBody
from twinseal_keyserver.console.context import (
    PAGE_ROWS,
    PageRequest,
    Upload,
    build_url,
    redirect_with_notice,
)
from twinseal_keyserver.console.formatting import format_count
from twinseal_keyserver.console.routing import Access, Action, Page
from twinseal_keyserver.errors import ConflictError, InvalidRequestError
from twinseal_keyserver.stores.partner_keys import KeyState, PartnerKeyStore

_STATES = get_args(KeyState.__value__)


def _get_search(request: PageRequest) -> tuple[str, KeyState, int, int]:
    state = cast(KeyState, request.get_choice("state", _STATES))
    return request.get_field("q"), state, request.get_offset(), PAGE_ROWS + 1


def _require_foreign_name(request: PageRequest, name: str) -> str:
    """Removing a local user's key would destroy their mail, so this page never touches one."""
    if get_domain(name) in request.server.settings.domains:
        raise InvalidRequestError(
            f"{name} is in your own domain; use `twinseal keys openpgp` or `keys smime` for that"
        )
    return name


def _encode_upload(upload: Upload) -> dict[str, str]:
    return {"file_name": upload.name, "content": base64.b64encode(upload.content).decode()}


def render_sites(request: PageRequest) -> Response:
    partners = request.server.partners
    sites = [(row, partners.get_document_expiry(row)) for row in partners.list_partners()]
    return request.render_page("partner_sites", sites=sites)


def add_site(request: PageRequest) -> Response:
    partner = Partner(
        domain=request.get_field("domain"),
        url=request.get_field("url").rstrip("/"),
        fingerprint=parse_fingerprint(request.get_field("fingerprint")),
        ca=_parse_ca_file(upload) if (upload := request.uploads.get("ca")) else None,
    )
    pin = Pin(partner.url, partner.fingerprint, partner.ca)
    request.server.partners.add_partner(request.principal.actor, partner.domain, pin)
    return redirect_with_notice("/partners", f"{partner.domain} is a partner.")


def _parse_ca_file(upload: Upload) -> str:
    try:
        certificates = x509.load_pem_x509_certificates(upload.content)
    except ValueError:
        raise InvalidRequestError(f"{upload.name} holds no certificate as PEM text") from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)


def remove_site(request: PageRequest) -> Response:
    domain = canonicalize_domain(request.get_field("partner"))
    request.server.partners.remove_partner(request.principal.actor, domain)
    return redirect_with_notice("/partners", f"{domain} is no longer a partner.")


def render_openpgp(request: PageRequest) -> Response:
    rows = PartnerKeyStore(request.server.database).search_openpgp_keys(*_get_search(request))
    next_cursor = rows[PAGE_ROWS:] and request.get_offset() + PAGE_ROWS
    return request.render_page("partner_openpgp", rows=rows[:PAGE_ROWS], next_cursor=next_cursor)


def import_openpgp(request: PageRequest) -> Response:
    server, may_replace = request.server, bool(request.get_field("replace"))
    address = _require_foreign_name(request, openpgp.parse_import_name(request.get_field("name")))
    stored_keys = {r.fingerprint: r.public for r in server.openpgp.list_records(address, None, 1)}
    query = {"address": address, "stored_keys": stored_keys}
    reply = request.console.gateways.query_one(
        "/openpgp-keys", query | _encode_upload(request.require_upload("file"))
    )
    record = Record.model_validate(reply["record"]).to_record()
    try:
        with server.database.begin_write(request.principal.actor) as transaction:
            server.openpgp.offer_record(transaction, record, may_replace=may_replace)
    except ConflictError:
        raise ConflictError(
            f"{address} has another key; if its owner confirms {record.fingerprint},"
            ' import it again with "Replace the known key"'
        ) from None
    warning = f", which {reply['warning']}" if reply["warning"] else ""
    notice = f"{address} has the key {record.fingerprint}{warning}."
    return redirect_with_notice(build_url("/partners/openpgp", q=address), notice)


def remove_openpgp(request: PageRequest) -> Response:
    address = openpgp.parse_record_name(request.get_field("partner"))
    with request.server.database.begin_write(request.principal.actor) as transaction:
        request.server.openpgp.remove_record(transaction, _require_foreign_name(request, address))
    return redirect_with_notice("/partners/openpgp", f"{address} has no OpenPGP key now.")


def render_smime(request: PageRequest) -> Response:
    rows = PartnerKeyStore(request.server.database).search_certificates(*_get_search(request))
    return request.render_page(
        "partner_smime",
        rows=[(row, _read_subject(row.public)) for row in rows[:PAGE_ROWS]],
        next_cursor=rows[PAGE_ROWS:] and request.get_offset() + PAGE_ROWS,
    )


def _read_subject(pem: str) -> str:
    try:
        subject = x509.load_pem_x509_certificate(pem.encode()).subject
        return ", ".join(dict.fromkeys(str(each.value) for each in reversed(list(subject))))
    except ValueError, x509.InvalidVersion:  # the gateway's parser accepts more than this one
        return ""


def import_smime(request: PageRequest) -> Response:
    name = smime.TRUSTED_NAME
    if not request.get_field("is_authority"):
        name = _require_foreign_name(request, parse_address_or_domain(request.get_field("name")))
    reply = request.console.gateways.query_one(
        "/smime-certificates", {"name": name} | _encode_upload(request.require_upload("file"))
    )
    with request.server.database.begin_write(request.principal.actor) as transaction:
        for each in reply["records"]:
            record = SmimeRecordBody.model_validate(each).to_record()
            request.server.smime.store_record(transaction, record)
    notice = f"Imported {format_count(len(reply['records']), 'certificate')}."
    notice = " ".join([notice, *reply["caveats"]])
    return redirect_with_notice(build_url("/partners/smime", q=name), notice)


def remove_smime(request: PageRequest) -> Response:
    if (name := request.get_field("partner")) != smime.TRUSTED_NAME:
        name = _require_foreign_name(request, parse_address_or_domain(name))
    fingerprint = parse_fingerprint(request.get_field("certificate"))
    with request.server.database.begin_write(request.principal.actor) as transaction:
        request.server.smime.remove_record(transaction, name, fingerprint, destroys_key=False)
    return redirect_with_notice("/partners/smime", "The certificate is removed.")


ROUTES: list[Page | Action] = [
    Page("/partners", render_sites),
    Page("/partners/openpgp", render_openpgp),
    Page("/partners/smime", render_smime),
    Action("/partners", add_site, render_sites, Access.SITE_ADMIN, has_upload=True),
    Action("/partners/openpgp", import_openpgp, render_openpgp, Access.SITE_ADMIN, has_upload=True),
    Action("/partners/smime", import_smime, render_smime, Access.SITE_ADMIN, has_upload=True),
    Action("/partners/remove", remove_site, render_sites, Access.SITE_ADMIN),
    Action("/partners/openpgp/remove", remove_openpgp, render_openpgp, Access.SITE_ADMIN),
    Action("/partners/smime/remove", remove_smime, render_smime, Access.SITE_ADMIN),
]
