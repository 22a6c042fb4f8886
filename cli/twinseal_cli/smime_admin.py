"""The implementation of `twinseal keys smime`, which is slow to import."""

import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click
from asn1crypto import csr, pem
from asn1crypto.x509 import Certificate

from twinseal.address import get_domain
from twinseal.directory.admin import AdminClient
from twinseal.directory.smime import (
    TRUSTED_NAME,
    Role,
    SmimeRecord,
    find_last_records,
    list_records,
)
from twinseal.errors import BadKeyError, TwinsealError
from twinseal.keys.keyring import Keyring
from twinseal.smime.pki import issuing
from twinseal.smime.pki.certificates import get_addresses
from twinseal.smime.pki.files import find_issuers, load_bundle, load_identities
from twinseal_cli.describe import format_expiry_warning, sanitize_text
from twinseal_cli.passphrase import Passphrase
from twinseal_cli.services import open_offline_gateway
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.methods.smime.importing import (
    build_partner_records,
    build_trusted_records,
    describe_caveats,
    select_certificates,
)
from twinseal_gateway.methods.smime.records import build_record, lock_key, parse_chain

_REQUEST_KEY_BITS = 3072


def import_certificates(
    admin: AdminClient, name: str, path: Path, passphrase: Passphrase | None = None
) -> None:
    """Of a PKCS#12 file, only the certificates are taken."""
    is_pkcs12 = path.suffix.lower() in (".p12", ".pfx")
    ask_passphrase = passphrase.read_existing_passphrase if passphrase and is_pkcs12 else None
    certificates = load_bundle(path, ask_passphrase).certificates
    local_records = [
        each
        for each in list_records(admin, name)
        if each.role.has_secret and each.role is not Role.SITE_CA
    ]
    if local_records:
        selected = select_certificates(name, str(path), certificates)
        _attach_certificates(admin, path, local_records, selected, certificates)
        return
    for record in build_partner_records(name, str(path), certificates):
        _store_record(admin, record)
        certificate, *issuers = parse_chain(record)
        for caveat in describe_caveats(record):
            click.echo(sanitize_text(caveat))
        if not (
            issuers or certificate.self_issued or _find_known_issuers(admin, name, certificate)
        ):
            issuer = sanitize_text(certificate.issuer.human_friendly)
            click.echo(f"Revocation is not checked until you `trust` its CA, {issuer}.")


def import_keys(
    admin: AdminClient, config: Path, name: str, path: Path, passphrase: Passphrase
) -> None:
    """An expired certificate is accepted, since its key opens old mail."""
    identities = load_identities(path, passphrase.read_existing_passphrase)
    selected = select_certificates(name, str(path), [each.certificate for each in identities])
    with open_offline_gateway(config) as gateway:
        domain_keys = _get_domain_keys(gateway, config, name)
    for identity in identities:
        if identity.certificate in selected:
            secret = lock_key(identity.private_key, name, domain_keys)
            _store_own_record(admin, name, identity.certificate, identity.chain, secret)
    if "@" not in name and (addresses := get_addresses(selected[0])):
        note = f"The certificate names {addresses[0]}, but now decrypts for everyone in {name}."
        click.echo(sanitize_text(f"{note} For one user, `remove` it and give their address."))


def trust_authorities(admin: AdminClient, path: Path, domains: Sequence[str] = ()) -> None:
    certificates = load_bundle(path).certificates
    if addresses := [each for each in domains if "@" in each]:
        raise click.UsageError(f"--for takes a domain, such as {get_domain(addresses[0])}")
    for name in domains or [TRUSTED_NAME]:
        for record in build_trusted_records(str(path), certificates, name):
            _store_record(admin, record)
    if not domains:
        click.echo("It can certify any address outside your domains; --for DOMAIN limits a CA.")


def request_certificate(admin: AdminClient, config: Path, address: str) -> str:
    if not address.isascii():
        raise click.UsageError(f"{address} is not ASCII, which a certificate request needs")
    with open_offline_gateway(config) as gateway:
        domain_keys = _get_domain_keys(gateway, config, address)
    for record in list_records(admin, address):
        if record.role is Role.REQUEST:
            return record.public
    key = issuing.generate_key(_REQUEST_KEY_BITS)
    text = issuing.create_request(address, key)
    request = csr.CertificationRequest.load(pem.unarmor(text)[2])
    fingerprint = request["certification_request_info"]["subject_pk_info"].sha256.hex()
    secret = lock_key(key, address, domain_keys)
    record = SmimeRecord(address, fingerprint, Role.REQUEST, text.decode(), secret)
    admin.post_update("smime/imports", **record.to_json())
    return record.public


def export_authority(config: Path, domain: str) -> str:
    if "@" in domain:
        raise click.UsageError(f"give the domain, {get_domain(domain)}")
    with open_offline_gateway(config) as gateway:
        _get_domain_keys(gateway, config, domain)
        assert gateway.context.smime
        certificate = gateway.context.smime.identities.get_authority(domain).certificate
    return str(pem.armor("CERTIFICATE", certificate.dump()).decode())


def export_certificates(admin: AdminClient, name: str) -> str:
    records = [r for r in list_records(admin, name) if r.role not in (Role.REQUEST, Role.RETIRED)]
    if not records:
        raise TwinsealError(f"{name} has no S/MIME certificate; see `twinseal keys smime list`")
    return "".join(each.public for each in records)


def print_records(admin: AdminClient) -> None:
    records = list(list_records(admin))
    last_records = set(find_last_records(records))
    for record in records:
        warning = format_expiry_warning(record.expires) if record in last_records else ""
        click.echo("\t".join(filter(None, [*_format_columns(record), warning])))


def remove_records(admin: AdminClient, selectors: Sequence[str], *, destroys_key: bool) -> None:
    """The site's CA is removed only by its fingerprint, since partners have to trust a new one."""
    records = [
        each
        for each in list_records(admin)
        if {each.name, each.fingerprint}.issuperset(selectors)
        and (each.role is not Role.SITE_CA or each.fingerprint in selectors)
    ]
    if not records:
        raise TwinsealError(
            f"no S/MIME certificate matches {' '.join(selectors)}; see `twinseal keys smime list`"
        )
    for each in records:
        admin.post_update(
            "smime/removals", name=each.name, fingerprint=each.fingerprint, destroy_key=destroys_key
        )
        is_retired = each.role.can_decrypt and not destroys_key
        click.echo(
            f"{each.name}\t{each.fingerprint}\t{'only decrypts now' if is_retired else 'removed'}"
        )


def warn_if_disabled(config: Path) -> None:
    with suppress(OSError, ValueError):
        if "smime" not in tomllib.loads(config.read_text("utf-8-sig")):
            click.echo(f"Warning: the gateway ignores this until {config} has [smime]", err=True)


def _find_known_issuers(
    admin: AdminClient, name: str, certificate: Certificate
) -> list[Certificate]:
    """From the files of trusted CAs, and from earlier imports for `name`."""
    known = {
        each.sha256: each
        for stored_name in {name, get_domain(name), TRUSTED_NAME}
        for record in list_records(admin, stored_name)
        if record.role is not Role.REQUEST
        for each in parse_chain(record)
    }
    return find_issuers(certificate, list(known.values()))


def _store_own_record(
    admin: AdminClient,
    name: str,
    certificate: Certificate,
    issuers: Sequence[Certificate],
    secret: bytes,
) -> None:
    """Each signature carries the issuers, as partners have only the root."""
    issuers = issuers or _find_known_issuers(admin, name, certificate)
    is_expired = certificate.not_valid_after.timestamp() < time.time()
    role = Role.RETIRED if is_expired else Role.OWN
    _store_record(admin, build_record(name, role, [certificate, *issuers], secret))
    if not (is_expired or issuers or certificate.self_issued):
        issuer = sanitize_text(certificate.issuer.human_friendly)
        click.echo(f"Partners may need its CA, {issuer}: `import` the certificate with its chain.")


def _attach_certificates(
    admin: AdminClient,
    path: Path,
    records: Sequence[SmimeRecord],
    selected: Sequence[Certificate],
    certificates: list[Certificate],
) -> None:
    """Pair each of `selected` with the stored key that it certifies."""
    by_key = {_get_key_fingerprint(each): each for each in records}
    pairs = [(each, by_key.get(each.public_key.sha256.hex())) for each in selected]
    if not any(record for _, record in pairs):
        raise BadKeyError(f"{path} certifies no key of {records[0].name}; use `import-key`")
    for certificate, record in pairs:
        if record:
            issuers = find_issuers(certificate, certificates)
            _store_own_record(admin, record.name, certificate, issuers, record.secret)
    for record in {record for _, record in pairs if record and record.role is Role.REQUEST}:
        admin.post_update("smime/removals", name=record.name, fingerprint=record.fingerprint)


def _get_key_fingerprint(record: SmimeRecord) -> str:
    if record.role is Role.REQUEST:
        return record.fingerprint
    return str(parse_chain(record)[0].public_key.sha256.hex())


def _get_domain_keys(gateway: Gateway, config: Path, name: str) -> Keyring:
    if not gateway.context.smime:
        raise TwinsealError(f"{config} has no [smime] table; add one")
    if not (domain_keys := gateway.context.keys.get_keyrings().get(get_domain(name))):
        raise click.UsageError(f"{name} is not in a domain of this gateway")
    return domain_keys


def _store_record(admin: AdminClient, record: SmimeRecord) -> None:
    admin.post_update("smime/imports", **record.to_json())
    click.echo("\t".join(_format_columns(record)))


def _format_columns(record: SmimeRecord) -> list[str]:
    columns = [record.name, record.fingerprint, str(record.role)]
    if record.role is Role.REQUEST:
        return columns
    certificate = parse_chain(record)[0]
    subject = sanitize_text(certificate.subject.human_friendly)
    return [*columns, f"{certificate.not_valid_after:%Y-%m-%d}", subject]
