"""Creates a new site in an empty directory."""

import os
import re
import shutil
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography import x509

from twinseal.address import canonicalize_domain, get_domain
from twinseal.config import ConfigError, Endpoint
from twinseal.io.output import write_file
from twinseal.keys.public import Kind, PublicKey, Scheme
from twinseal_deploy.site.model import CODE_IF_SENSITIVE, Site
from twinseal_deploy.site.roles import WORKING_DIRECTORIES
from twinseal_deploy.site.systemd import write_units
from twinseal_deploy.tls.certificates import (
    make_authority,
    read_certificates_pem,
    read_subject_names,
)
from twinseal_keyserver.console.settings import DEFAULT_ENDPOINT
from twinseal_keyserver.web.reader import ReaderPage

WITHOUT_KEY = (CODE_IF_SENSITIVE, "refuse", "code", "tls", "plain")
_MICROSOFT_CERTIFICATE = "mail.protection.outlook.com"
_EMAIL_ADDRESSES = Path("/etc/email-addresses")
_DEBIAN_OPTIONS = Path("/etc/exim4/conf.d/main")


@dataclass(frozen=True)
class ProvidedCertificate:
    certificate: Path
    key: Path
    authority: Path | None

    def validate_hostnames(self, hostnames: Sequence[str]) -> None:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.authority)
            context.load_cert_chain(self.certificate, self.key, password="")
            names = read_subject_names(self.certificate)
        except ssl.SSLError, ValueError, x509.ExtensionNotFound:
            raise ConfigError(
                "give a PEM server certificate, its own key with no passphrase, and any CA as PEM"
            ) from None
        for hostname in hostnames:
            if not {hostname, "*." + hostname.partition(".")[2]} & set(names):
                raise ConfigError(f"the certificate is for {', '.join(names)}, not {hostname}")


def parse_mail_service(text: str) -> Endpoint:
    endpoint = Endpoint.parse(text if ":" in text else f"{text}:25")
    return endpoint._replace(host=canonicalize_domain(endpoint.host.rstrip(".")))


def apply_production_defaults(site: Site, other_domains: Sequence[str] = ()) -> Site:
    """Return `site` with the listeners that its topology needs, and its database in data/."""
    if site.mta != "exim" and (site.gateways or site.mail_service):
        raise ConfigError("gateways on other hosts, and a mail service, need the site's own Exim")
    domains = [site.domain, *other_domains]
    if foreign_pilots := [each for each in site.pilots if get_domain(each) not in domains]:
        raise ConfigError(f"the pilot user {foreign_pilots[0]} is not in {' or '.join(domains)}")
    if site.microsoft_tenant and not site.service_certificate:
        site = replace(site, service_certificate=_MICROSOFT_CERTIFICATE)
    if site.service_certificate and not site.mail_service:
        raise ConfigError("a tenant or a service certificate needs --mail-service")
    if site.uses_codes or site.stores_links:
        ReaderPage.load(None)
    site = replace(
        site, workers=None, database_file="data/keyserver.db", console=get_console_endpoint(site)
    )
    if site.mta == "debian-exim":
        return replace(
            site,
            reinject=Endpoint("127.0.0.1", 25),
            exim_has_set=_list_debian_exim_options(),
            has_own_routers=_has_own_routers(),
            sender_grants=_read_rewritten_senders(site.domain, domains),
        )
    if site.gateways:
        lmtp, reinject, outcomes = (
            each._replace(host="0.0.0.0") for each in (site.lmtp, site.reinject, site.outcomes)
        )
        return replace(site, lmtp=lmtp, reinject=reinject, outcomes=outcomes)
    return site


def get_console_endpoint(site: Site) -> Endpoint:
    """For a container, docker-compose.yml publishes the port on the host's loopback address."""
    return DEFAULT_ENDPOINT._replace(host="0.0.0.0") if site.in_containers else DEFAULT_ENDPOINT


def _has_own_routers() -> bool:
    names = (path.name for path in _DEBIAN_OPTIONS.with_name("router").glob("*"))
    return not all(re.search(r"exim4-config|mail4root|twinseal|[.~]", name) for name in names)


def _read_rewritten_senders(login_domain: str, domains: list[str]) -> dict[str, str]:
    """Debian's Exim rewrites these logins' senders, before the gateway checks them."""
    text = _EMAIL_ADDRESSES.read_text(errors="replace") if _EMAIL_ADDRESSES.exists() else ""
    entries = re.findall(r"(?m)^([\w.+-]+)[: \t]+([\w.+-]+@[\w.-]+)\s*$", text.lower())
    return {f"{user}@{login_domain}": to for user, to in entries if get_domain(to) in domains}


def _list_debian_exim_options() -> list[str]:
    """List the options that the admin's files set, which the drop-in must not repeat.

    An unsafe `bounce_return_body` is omitted, so that Exim fails on the duplicate and the admin
    notices.
    """
    files = [path for path in _DEBIAN_OPTIONS.glob("*") if re.fullmatch(r"[\w-]+", path.name)]
    text = "\n".join(f.read_text(errors="replace") for f in files if "twinseal" not in f.name)
    is_safe = re.search(
        r"(?m)^\s*(not?_bounce_return_body|bounce_return_body\s*=\s*(false|no))", text
    )
    return re.findall(r"(?m)^\s*(smtp_\w+|message_body_visible)\s*=", text) + [
        "bounce_return_body"
    ] * bool(is_safe)


@contextmanager
def populate_directory(directory: Path) -> Iterator[None]:
    """Require `directory` to be new or empty but for mount points; restore that on failure."""

    def list_entries() -> list[Path]:
        return [
            each
            for top in directory.iterdir()
            for each in (top.iterdir() if top.name in mount_points else [top])
        ]

    is_new, mount_points = (
        not directory.exists(),
        [n for n in WORKING_DIRECTORIES if (directory / n).is_dir()],
    )
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    # Mail may be restored before the secrets are.
    if (existing_entries := set(list_entries())) - {
        path for path in existing_entries if path.parent == directory / "mail"
    }:
        raise ConfigError(f"{directory} is not empty, and nothing is overwritten; name a new one")
    umask = os.umask(0o022)  # the services must be able to read what is not secret
    try:
        yield
    except BaseException:
        for path in [directory] if is_new else set(list_entries()) - existing_entries:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        raise
    finally:
        os.umask(umask)


def create_site(
    site: Site,
    certificate: ProvidedCertificate | None,
    recovery: PublicKey | None = None,
    *,
    write_extra_files: Callable[[Site], None] = write_units,
) -> str:
    """Write the site, or roll back on failure. Return the directory key's fingerprint."""
    if certificate:
        certificate.validate_hostnames(site.names)
    if recovery and (recovery.kind, recovery.name) != (Kind.RECOVERY, site.domain):
        raise ConfigError(f"make the recovery key with `keygen {site.domain} --kind recovery`")
    if recovery and site.scheme is Scheme.POST_QUANTUM and recovery.scheme is not site.scheme:
        raise ConfigError(
            f"a {recovery.scheme} recovery key would weaken all post-quantum mail;"
            " make it with `keygen --scheme post-quantum`"
        )
    with populate_directory(site.directory):
        if certificate:
            # Copies, since the services' accounts may not read the originals.
            write_file(site.directory / "tls.key", certificate.key.read_text(), mode=0o600)
            for name, source in (
                ("tls.crt", certificate.certificate),
                ("ca.crt", certificate.authority),
            ):
                if source:
                    write_file(site.directory / name, read_certificates_pem(source))
        else:
            site.write_certificate(make_authority([site.domain, *site.names]))
        fingerprint = site.write_files(recovery)
        write_extra_files(site)
        return fingerprint
