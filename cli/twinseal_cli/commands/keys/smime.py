"""Commands for the S/MIME certificates that the key server stores for the gateways."""

from pathlib import Path

import click

from twinseal.address import canonicalize_address, parse_address_or_domain
from twinseal.directory.smime import TRUSTED_NAME
from twinseal_cli.commands.keys.access import admin_option, load_admin_client
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.passphrase import Passphrase, passphrase_option
from twinseal_cli.services import create_config_option


def _parse_selector(text: str) -> str:
    """Return a name, or a fingerprint in lower case without separators."""
    if text.strip() == TRUSTED_NAME:
        return TRUSTED_NAME
    digits = text.strip().replace(":", "").replace(" ", "").lower()
    is_fingerprint = len(digits) == 64 and set(digits) <= set("0123456789abcdef")
    return digits if is_fingerprint else parse_address_or_domain(text)


_name_argument = click.argument("name", metavar="ADDRESS_OR_DOMAIN", type=parse_address_or_domain)
_file_argument = click.argument("file", type=EXISTING_FILE)
_config_option = create_config_option("gateway.toml")


@click.group()
def smime() -> None:
    """S/MIME certificates: partners', trusted CAs', and local users' with their keys."""


@smime.command("import")
@_name_argument
@_file_argument
@passphrase_option
@admin_option
def import_certificate(name: str, file: Path, passphrase: Passphrase, admin_file: Path) -> None:
    """Use the certificate in FILE (PEM, DER, .p7b or .p12) for a partner's address or domain.

    For a local address, FILE is the CA's answer to `request`, or a renewal with the same key.
    """
    from twinseal_cli import smime_admin

    smime_admin.import_certificates(load_admin_client(admin_file), name, file, passphrase)
    smime_admin.warn_if_disabled(admin_file.with_name("gateway.toml"))


@smime.command("import-key")
@_name_argument
@_file_argument
@passphrase_option
@_config_option
@admin_option
def import_key(
    name: str, file: Path, passphrase: Passphrase, config: Path, admin_file: Path
) -> None:
    """Give a local user or domain the keys in FILE, which is .p12 or PEM.

    Earlier keys are kept for decrypting.
    """
    from twinseal_cli import smime_admin

    smime_admin.import_keys(load_admin_client(admin_file), config, name, file, passphrase)


@smime.command()
@_file_argument
@click.option(
    "--for",
    "domains",
    multiple=True,
    type=parse_address_or_domain,
    metavar="DOMAIN",
    help="Only for addresses in this domain, as suits a partner's own CA. May be repeated.",
)
@admin_option
def trust(file: Path, domains: tuple[str, ...], admin_file: Path) -> None:
    """Trust each CA in FILE to certify any address outside the local domains."""
    from twinseal_cli import smime_admin

    smime_admin.trust_authorities(load_admin_client(admin_file), file, domains)
    smime_admin.warn_if_disabled(admin_file.with_name("gateway.toml"))


@smime.command()
@click.argument("address", type=lambda text: canonicalize_address(text.strip()))
@_config_option
@admin_option
def request(address: str, config: Path, admin_file: Path) -> None:
    """Write a certificate request for the local ADDRESS to standard output, for a public CA.

    Give the CA's answer to `import`. Until then, this command repeats the same request.
    """
    from twinseal_cli import smime_admin

    click.echo(
        smime_admin.request_certificate(load_admin_client(admin_file), config, address), nl=False
    )


@smime.command("ca")
@click.argument("domain", type=parse_address_or_domain)
@_config_option
def export_authority(domain: str, config: Path) -> None:
    """Write the certificate of the local DOMAIN's own CA to standard output, for partners."""
    from twinseal_cli import smime_admin

    click.echo(smime_admin.export_authority(config, domain), nl=False)


@smime.command("list")
@admin_option
def list_certificates(admin_file: Path) -> None:
    """List each certificate's name, fingerprint, role, expiry and subject."""
    from twinseal_cli import smime_admin

    smime_admin.print_records(load_admin_client(admin_file))


@smime.command()
@_name_argument
@admin_option
def export(name: str, admin_file: Path) -> None:
    """Write the certificates of an address or domain to standard output, as PEM."""
    from twinseal_cli import smime_admin

    click.echo(smime_admin.export_certificates(load_admin_client(admin_file), name), nl=False)


@smime.command()
@click.argument(
    "selectors", metavar="[NAME] [FINGERPRINT]", nargs=-1, required=True, type=_parse_selector
)
@click.option(
    "--destroy-key", is_flag=True, help="Also delete a local key, so that mail to it is lost."
)
@admin_option
def remove(selectors: tuple[str, ...], destroy_key: bool, admin_file: Path) -> None:
    """Stop using one certificate, or all of an address or domain. Local keys still decrypt.

    With both a name and a fingerprint, other names keep that certificate.
    """
    from twinseal_cli import smime_admin

    smime_admin.remove_records(load_admin_client(admin_file), selectors, destroys_key=destroy_key)


COMMANDS = (smime,)
