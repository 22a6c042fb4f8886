import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from twinseal.address import canonicalize_address, canonicalize_domain
from twinseal.config import Endpoint
from twinseal.keys.files import get_public_key_path, load_public_key, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, PublicKey, Scheme, format_fingerprint
from twinseal.keys.secret import SecretKey
from twinseal_cli.describe import print_rows
from twinseal_cli.options import EXISTING_FILE, NEW_FILE, check_paths_absent
from twinseal_cli.passphrase import Passphrase
from twinseal_cli.services import add_certificate_options
from twinseal_deploy.site.domains import add_domain
from twinseal_deploy.site.init import (
    WITHOUT_KEY,
    ProvidedCertificate,
    apply_production_defaults,
    create_site,
    parse_mail_service,
)
from twinseal_deploy.site.model import Site
from twinseal_deploy.site.systemd import write_units

_WITHOUT_KEY_PROMPT = """\
What should become of mail to someone outside who has no key?
  code-if-sensitive  (recommended) like code if it is marked as sensitive, else like tls
  refuse             it bounces, and the sender is told why
  code               it is sealed with an access code, and read in a browser
  tls                it goes unencrypted, but only over TLS with a verified certificate
  plain              it goes as ordinary mail does"""
_LINKS_PROMPT = """
Few outside mailboxes take large mail. For someone with an access code, mail past 10 MB can go as
a link instead. The key server then keeps its ciphertext for 30 days, up to 20 GB in all."""
_RECOVERY_PROMPT = """
A recovery key opens all mail to your domain, such as a leaver's. Staff can see that there is one.
Without it, mail to someone who loses their key and its backup is lost for good."""


@click.command("init")
@click.argument("site_directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--domain",
    "domains",
    required=True,
    multiple=True,
    type=canonicalize_domain,
    metavar="DOMAIN",
    help="May be repeated. The first names the server, and completes a bare login.",
)
@click.option(
    "--hostname", type=canonicalize_domain, metavar="NAME", help="By default mail.DOMAIN."
)
@click.option(
    "--without-key",
    type=click.Choice(WITHOUT_KEY),
    help="What becomes of mail to someone outside who has no key.  [default: ask, or refuse]",
)
@click.option(
    "--links/--no-links",
    default=None,
    help="Store large mail for access codes, and send a link to it.  [default: ask, or no]",
)
@click.option(
    "--recovery",
    type=EXISTING_FILE,
    metavar="KEY.pub",
    help="Also seal the domain's mail to this key, from `keygen DOMAIN --kind recovery`.",
)
@click.option("--no-recovery", is_flag=True, help="Have no recovery key.  [default: ask, or none]")
@click.option(
    "--scheme",
    type=click.Choice([Scheme.HYBRID.value, Scheme.POST_QUANTUM.value]),
    default=Scheme.HYBRID.value,
    show_default=True,
    help="Of the gateway's key, the recovery key, and the keys that the add-on makes.",
)
@click.option(
    "--mta",
    type=click.Choice(["exim", "debian-exim", "postfix"]),
    default="exim",
    show_default=True,
    help="A whole exim.conf, drop-ins for Debian's Exim, or lines for Postfix.",
)
@click.option(
    "--mail-service",
    type=parse_mail_service,
    metavar="HOST[:PORT]",
    help="Be a smart host: this server has the domain's mailboxes.",
)
@click.option(
    "--microsoft-tenant",
    type=lambda text: str(uuid.UUID(text.strip())),
    metavar="ID",
    help="The mail service is Microsoft 365: accept this tenant's outgoing mail on port 25.",
)
@click.option(
    "--service-certificate",
    type=canonicalize_domain,
    metavar="NAME",
    help="Accept the mail service's outgoing mail on port 25, from a client certificate for NAME.",
)
@click.option(
    "--pilot",
    "pilots",
    type=canonicalize_address,
    multiple=True,
    metavar="ADDRESS",
    help="Encrypt only this user's mail for now. May be repeated.",
)
@click.option(
    "--gateway",
    "gateways",
    type=canonicalize_domain,
    multiple=True,
    metavar="HOST",
    help="A gateway will run on this host, and be reached over TLS. May be repeated.",
)
@click.option(
    "--keyserver-name", type=canonicalize_domain, metavar="NAME", help="If it is not the host name."
)
@click.option(
    "--listen",
    type=Endpoint.parse,
    metavar="HOST:PORT",
    default=str(Site.keyserver),
    show_default=True,
    help="Where the key server listens.",
)
@add_certificate_options
def command(
    site_directory: Path,
    domains: tuple[str, ...],
    hostname: str | None,
    without_key: str | None,
    links: bool | None,
    recovery: Path | None,
    no_recovery: bool,
    scheme: str,
    listen: Endpoint,
    own_certificate: ProvidedCertificate | None,
    **site_options: object,
) -> None:
    """Write the configuration and keys for a key server, a gateway and the MTA into DIR.

    Without --tls-cert, a private CA is made. Nothing is ever overwritten.
    """
    if recovery and no_recovery:
        raise click.UsageError("give either --recovery or --no-recovery")
    domain, *other_domains = dict.fromkeys(domains)
    can_prompt = sys.stdin.isatty()
    if without_key is None and can_prompt:
        click.echo(_WITHOUT_KEY_PROMPT)
        without_key = click.prompt("Which", type=click.Choice(WITHOUT_KEY, case_sensitive=False))
    if links is None and can_prompt:
        click.echo(_LINKS_PROMPT)
        links = click.confirm("Send large mail as a link", default=None)
    site = Site(
        site_directory.resolve(),
        domain,
        hostname or f"mail.{domain}",
        keyserver=listen,
        scheme=Scheme(scheme),
        without_key=without_key or "refuse",
        stores_links=bool(links),
        **site_options,  # type: ignore[arg-type]
    )
    site = apply_production_defaults(site, other_domains)

    def write_extra_files(site: Site) -> None:
        for each in other_domains:
            add_domain(site.directory, each)
        write_units(site)

    with _load_or_create_recovery_key(site, recovery, can_prompt and not no_recovery) as key:
        fingerprint = create_site(site, own_certificate, key, write_extra_files=write_extra_files)

    rows = [("Key server", site.url), ("Fingerprint", format_fingerprint(fingerprint))]
    rows += [("Scheme", scheme), ("No key", site.without_key), ("Recovery", "on" if key else "off")]
    rows += [("Links", "on" if links else "off")]
    rows += [("CA", f"{site_directory / 'ca.crt'} (clients must trust it)")] * site.has_private_ca
    if site.mail_service:
        rows.append(
            ("Relay login", f"relay@{domain}, with the password in {site_directory}/relay.secret")
        )
    if site.service_certificate and not site.microsoft_tenant:
        rows.append(("Tenant marker", f"X-Twinseal-Tenant, as in {site_directory}/tenant.secret"))
    print_rows(rows)
    if key and other_domains:
        click.echo(f"\nThe recovery key is for {domain} alone; `keys recovery on` adds others.")
    if site.uses_codes or site.stores_links:
        click.echo(f"\nRecipients must be able to reach {site.url} from the Internet.")
        if site.has_private_ca:
            click.echo(
                "Their browsers will warn until you give `twinseal renew` a public certificate."
            )
    click.echo(f"\nNext, publish the records in {site_directory / 'dns.txt'}, install the units in")
    click.echo(
        f"{site_directory / 'systemd'} as docs/admins/install.md shows,"
        " and run `twinseal check --live`."
    )


@contextmanager
def _load_or_create_recovery_key(
    site: Site, key_path: Path | None, can_prompt: bool
) -> Iterator[PublicKey | None]:
    """Yield the recovery key, if any. A generated one is saved before mail can be sealed to it."""
    if key_path or not can_prompt:
        yield load_public_key(key_path) if key_path else None
        return
    click.echo(_RECOVERY_PROMPT)
    if not click.confirm("Make a recovery key", default=None):
        yield None
        return
    path = click.prompt("Write it to (then move it offline)", type=NEW_FILE).expanduser()
    if path.resolve().is_relative_to(site.directory):
        raise click.UsageError("the recovery key does not belong in the site directory")
    check_paths_absent(path, get_public_key_path(path))
    key = SecretKey.generate(site.domain, Kind.RECOVERY, site.scheme, lifetime_days=None)
    save_keyring(path, Keyring((key,)), Passphrase(None).read_new_passphrase())
    try:
        yield key.public
    except BaseException:
        for each in (path, get_public_key_path(path)):
            each.unlink()
        raise
