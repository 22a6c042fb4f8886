"""Choosing the records to store from an admin's certificate file. Errors are `BadKeyError`."""

import time
from collections.abc import Iterator, Sequence

from asn1crypto.x509 import Certificate

from twinseal.address import get_domain
from twinseal.directory.smime import TRUSTED_NAME, Role, SmimeRecord
from twinseal.errors import BadKeyError
from twinseal.smime.errors import CertificateError
from twinseal.smime.pki.certificates import Usage, check_usage, get_addresses
from twinseal.smime.pki.files import find_issuers
from twinseal.smime.pki.paths import can_issue, is_intermediate
from twinseal_gateway.methods.smime.records import allows_usage, build_record, parse_chain


def build_partner_records(
    name: str, file_name: str, certificates: list[Certificate]
) -> list[SmimeRecord]:
    selected = select_certificates(name, file_name, certificates)
    _require_usable(file_name, selected)
    return [
        build_record(name, Role.IMPORTED, [each, *find_issuers(each, certificates)])
        for each in selected
    ]


def describe_caveats(record: SmimeRecord) -> Iterator[str]:
    """What an admin may not expect of a partner's certificate that they have imported."""
    certificate, name = parse_chain(record)[0], record.name
    addresses = get_addresses(certificate)
    if "@" not in name and name not in map(get_domain, addresses):
        holder = "".join(addresses[:1]) or certificate.subject.human_friendly
        yield f"It names {holder}, but now reads and signs all mail of {name}."
    if certificate.not_valid_before.timestamp() > time.time():
        yield f"It is not valid before {certificate.not_valid_before:%Y-%m-%d}."
    if not allows_usage(certificate, Usage.ENCRYPTION):
        yield "It verifies signatures, and cannot be encrypted to."


def build_trusted_records(
    file_name: str, certificates: list[Certificate], name: str = TRUSTED_NAME
) -> list[SmimeRecord]:
    """If `name` is a domain, they are trusted for its addresses alone."""
    authorities = list(filter(can_issue, certificates))
    if not authorities:
        raise BadKeyError(
            f"{file_name} holds no CA's certificate; for a partner's own, use `import`"
        )
    records = []
    for each in authorities:
        role = Role.INTERMEDIATE if is_intermediate(each, authorities) else Role.TRUSTED
        records.append(build_record(name, role, [each]))
    return records


def select_certificates(
    name: str, file_name: str, certificates: Sequence[Certificate]
) -> list[Certificate]:
    """Those of an address; or for a domain, those that issued no other and are not a CA's."""
    leaves = [
        each
        for each in certificates
        if not any(
            other is not each and other.issuer == each.subject and can_issue(each)
            for other in certificates
        )
    ]
    if "@" in name:
        selected = [each for each in leaves if name in get_addresses(each)]
    else:  # `openssl req -x509` marks a person's certificate as a CA, but sets no key usage
        selected = [each for each in leaves if not each.ca or allows_usage(each, Usage.ENCRYPTION)]
        in_domain = [each for each in selected if name in map(get_domain, get_addresses(each))]
        selected = in_domain or selected
        if len({each.subject.hashable for each in selected}) > 1:
            raise BadKeyError(
                f"{file_name} holds the certificates of several holders; export only one"
            )
    if not selected:
        addresses = ", ".join(address for each in leaves for address in get_addresses(each))
        cause = f"it is for {addresses[:200]}" if addresses else "for a CA's, use `trust`"
        cause = "".join(each if each.isprintable() else "?" for each in cause)
        raise BadKeyError(f"{file_name} holds no certificate for {name}; {cause}")
    return selected


def _require_usable(file_name: str, certificates: Sequence[Certificate]) -> None:
    """Raise unless one is current, and allows encryption or signing."""
    causes = []
    for certificate in certificates:
        try:
            if not allows_usage(certificate, Usage.SIGNING):
                check_usage(certificate, Usage.ENCRYPTION)
        except CertificateError as error:
            causes.append(str(error))
        else:
            if certificate.not_valid_after.timestamp() > time.time():
                return
            causes.append(f"expired on {certificate.not_valid_after:%Y-%m-%d}")
    raise BadKeyError(
        f"the certificate in {file_name} {causes[0]}; ask its owner for a current one"
    )
