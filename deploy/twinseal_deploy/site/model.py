"""A site: a mail server, gateway and key server, configured in one directory."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import idna

from twinseal.config import ConfigError, Endpoint
from twinseal.keys.public import PublicKey, Scheme
from twinseal_deploy.site.provisioning import DKIM_KEY_GENERATORS, write_site_files
from twinseal_deploy.site.rendering import MTA_FILES, render_template
from twinseal_deploy.site.users import Users
from twinseal_deploy.tls.certificates import (
    Credential,
    make_server_certificate,
)
from twinseal_gateway.dkim.signing import format_dns_record, load_signing_key

CODE_IF_SENSITIVE = "code-if-sensitive"


def get_added_key_name(domain: str) -> str:
    """The name of the gateway's key file for a domain other than the first."""
    return f"{domain}.gateway.key"


def parse_added_domains(key_paths: Iterable[Path]) -> list[str]:
    """The domains of those `key_paths` that `get_added_key_name` has named."""
    suffix = get_added_key_name("")
    return [path.name.removesuffix(suffix) for path in key_paths if path.name.endswith(suffix)]


def select_added_domains(directory: Path, domains: Sequence[str]) -> list[str]:
    """Those with their own users. One that an admin added by hand shares the first domain's."""
    return [each for each in domains if (directory / get_added_key_name(each)).exists()]


def get_domain_spellings(domain: str) -> list[str]:
    """Exim compares a recipient's domain as it was written: in A-labels or in U-labels."""
    return [domain, idna.decode(domain)] if "xn--" in domain else [domain]


@dataclass(frozen=True)
class Site:
    directory: Path
    domain: str
    hostname: str
    other_domains: Sequence[str] = ()  # each has its own keys and users
    mx: Endpoint = field(default=Endpoint("0.0.0.0", 25))
    submission: Endpoint = field(default=Endpoint("0.0.0.0", 587))
    # Privileged ports, so that an ordinary user cannot impersonate a stopped service.
    lmtp: Endpoint = field(default=Endpoint("127.0.0.1", 924))
    reinject: Endpoint = field(default=Endpoint("127.0.0.1", 926))
    metrics: Endpoint = field(default=Endpoint("127.0.0.1", 9924))
    keyserver: Endpoint = field(default=Endpoint("0.0.0.0", 8443))
    keyserver_metrics: Endpoint = field(default=Endpoint("127.0.0.1", 9925))
    outcomes: Endpoint = field(default=Endpoint("127.0.0.1", 925))
    console: Endpoint | None = None  # `apply_production_defaults` gives it a port
    without_key: str = "refuse"
    stores_links: bool = False
    allow_baseline_schemes: bool = False
    workers: int | None = 1  # per service; None is one per core
    mta: str = "exim"
    postfix_queue: Path = Path("/var/spool/postfix")
    postfix_group: str = "postfix"
    postconf: Path | None = None  # None is the system's
    forward_socket: Path = Path("/run/twinseal-forward/socket")
    scheme: Scheme = Scheme.HYBRID
    max_message_bytes: int = 1024**3
    retry_seconds: int = 15
    receive_timeout_seconds: int | None = None  # None is Exim's five minutes
    routes: Mapping[str, Endpoint] = field(default_factory=dict)
    nameserver: Endpoint | None = None  # a stub DNS server; only `routes` are reachable
    exim_account: tuple[int, int] | None = None  # uid and gid, to run a private copy of Exim
    keyserver_name: str | None = None  # if it is not on the mail server
    gateways: Sequence[str] = ()  # their hosts, if they are not on the mail server
    mail_service: Endpoint | None = None  # hosts the mailboxes, if this is a smart host
    service_certificate: str | None = None  # the name by which that service submits on port 25
    microsoft_tenant: str | None = None  # if None, the tenant marker is tenant.secret
    pilots: Sequence[str] = ()  # if any, only their mail is encrypted
    sender_grants: Mapping[str, str] = field(default_factory=dict)  # a further address by login
    exim_has_set: Sequence[str] = ()  # options that a drop-in must not set a second time
    has_own_routers: bool = False  # beside Debian's, so that domains may differ in their users
    database_file: str = "keyserver.db"
    in_containers: bool = False  # with the host names of docker-compose.yml

    def __post_init__(self) -> None:
        # Exim would expand $ and \, split lists at : and ;, and substitute macros in capitals.
        if not re.fullmatch(r"[\w/.+@=,~ -]+", str(self.directory)) or "SITE" in str(
            self.directory
        ):
            raise ConfigError(f"Exim cannot use the path {self.directory}; choose a plainer name")

    @property
    def url(self) -> str:
        return f"https://{Endpoint(self.keyserver_host, self.keyserver.port)}"

    @property
    def keyserver_host(self) -> str:
        return self.keyserver_name or self.hostname

    @property
    def names(self) -> list[str]:
        """The host names that the site's certificate must cover."""
        return list(dict.fromkeys([self.hostname, self.keyserver_host]))

    @property
    def reinject_from_gateway(self) -> Endpoint:
        host = "exim" if self.in_containers else self.hostname
        return Endpoint(host, self.reinject.port) if self.gateways else self.reinject

    @property
    def outcomes_from_keyserver(self) -> Endpoint:
        hosts = ["gateways"] if self.in_containers else self.gateways
        return Endpoint(hosts[0], self.outcomes.port) if hosts else self.outcomes

    @property
    def sealed_message_bytes(self) -> int:
        """Encryption adds up to 37% to what is not base64 already."""
        return min(self.max_message_bytes * 14 // 10 + 4 * 1024**2, 2**31 - 1)

    @property
    def domains(self) -> list[str]:
        return [self.domain, *self.other_domains]

    def format_domain_list(self, domains: Sequence[str]) -> str:
        return " : ".join(each for domain in domains for each in get_domain_spellings(domain))

    @property
    def has_gnupg(self) -> bool:
        return bool(shutil.which("gpg"))

    def get_dkim_files(self, domain: str) -> dict[str, str]:
        """The name of each selector's key file."""
        prefix = "" if domain == self.domain else f"{domain}."
        return {selector: f"{prefix}{selector}.dkim.key" for selector in DKIM_KEY_GENERATORS}

    def get_dkim_records(self, domain: str) -> dict[str, str]:
        return {
            f"{selector}._domainkey.{domain}": format_dns_record(
                load_signing_key(self.directory / name)
            )
            for selector, name in self.get_dkim_files(domain).items()
        }

    @property
    def has_private_ca(self) -> bool:
        return (self.directory / "ca.crt").exists()

    def get_internal_hostname(self, name: str) -> str:
        """Return the host that services use for `name`: loopback if the private CA covers it."""
        is_one_host = not (self.gateways or self.keyserver_name)
        return "127.0.0.1" if is_one_host and (self.directory / "ca.key").exists() else name

    @property
    def uses_codes(self) -> bool:
        return self.without_key in ("code", CODE_IF_SENSITIVE)

    def render_template(self, name: str, /, **template_context: object) -> str:
        return render_template(name, site=self, **template_context)

    def render_mail_files(self) -> dict[str, str]:
        """The MTA's configuration and the DNS records, by their paths in the site."""
        files = {
            name: self.render_template(template) for name, template in MTA_FILES[self.mta].items()
        }
        return files | {"dns.txt": self.render_template("dns.txt")}

    def write_certificate(self, authority: Credential) -> None:
        authority.save_files(self.directory, "ca")
        make_server_certificate(authority, *self.names).save_files(self.directory, "tls")

    def write_files(self, recovery: PublicKey | None = None) -> str:
        """Write all files but the TLS certificate. Return the directory key's fingerprint."""
        return write_site_files(self, recovery)

    def add_user(self, local_part: str) -> str:
        """Give a user a mailbox and a login, and return their new password."""
        return Users(self.directory, self.domain).add_user(local_part)

    def get_maildir(self, local_part: str) -> Path:
        return Users(self.directory, self.domain).get_maildir(local_part)
