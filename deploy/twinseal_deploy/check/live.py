"""Runs all live checks, and checks the connections between the services."""

import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from twinseal.config import Endpoint
from twinseal.directory.transport import is_loopback
from twinseal.errors import TwinsealError
from twinseal_deploy.check import dns, keys, machine, postfix, probe
from twinseal_deploy.check.accounts import check_accounts
from twinseal_deploy.check.console import check_console
from twinseal_deploy.check.exim import Exim
from twinseal_deploy.check.findings import (
    Finding,
    Findings,
    build_finding,
    check_expiry,
    describe_error,
    format_megabytes,
)
from twinseal_deploy.check.links import check_link_size_limit, check_link_store
from twinseal_deploy.check.partners import check_partners
from twinseal_deploy.check.programs import find_executable, run_command
from twinseal_deploy.check.replies import check_replies
from twinseal_deploy.check.tracking import check_tracking
from twinseal_gateway.keys.files import load_domain_keys
from twinseal_gateway.model import RelayPermission
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.listeners.lmtp import EXIM_LOGIN
from twinseal_milter.reinjection import get_reinjection_peer
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.smtp.client import Peer

_ENCRYPTION_SIZE_FACTOR = 1.37
_WILDCARD_HOSTS = ("0.0.0.0", "::")


class LiveCheck:
    def __init__(
        self,
        directory: Path,
        gateway: ServiceSettings,
        server: KeyServerSettings | None,
        to: str | None,
    ) -> None:
        self._directory, self._gateway, self._server = directory, gateway, server
        self._domains = list(load_domain_keys(gateway.domain_keys))
        self._probe_recipient = to or f"postmaster@{self._domains[0]}"
        program = (
            None if gateway.milter else find_executable("exim4", "exim", extra_directory=directory)
        )
        self._exim = Exim(program, directory / "exim.conf") if program else None
        self._size_limits: dict[str, int] = {}  # each peer's SIZE; 0 is unlimited
        self._submission: Peer | None = None

    def run_checks(self) -> Iterator[tuple[str, Finding]]:
        topics: dict[str, Callable[[], Findings]] = {
            "gateway": self._check_gateways,
            "key server": self._check_key_server,
            "accounts": lambda: check_accounts(self._directory, self._server),
            "links": lambda: check_link_store(self._directory, self._server),
            "partners": lambda: check_partners(
                self._directory, has_smime=bool(self._gateway.smime)
            ),
            "tracking": lambda: check_tracking(self._directory, self._server),
            "mail server": self._check_mail_server,
            "ports": self._check_ports,
            "console": lambda: check_console(
                self._server, self._gateway.keyserver.url if self._gateway.keyserver else ""
            ),
            "replies": lambda: check_replies(self._server),
            "sizes": self._check_size_limits,
            "DNS": self._check_dns,
            "machine": self._check_machine,
            "probe": self._send_probe,
        }
        for topic, check in topics.items():
            try:
                yield from ((topic, finding) for finding in check())
            except Exception as error:  # one failing topic must not stop the others
                yield topic, Finding("FAIL", describe_error(error), "fix that, and check again")

    def _check_gateways(self) -> Findings:
        hop, port = self._gateway.lmtp, self._gateway.metrics
        hosts = [
            "127.0.0.1" if not hop or hop.address.host in _WILDCARD_HOSTS else hop.address.host
        ]
        with suppress(TwinsealError):  # reported under "mail server"
            hosts = self._exim.gateways if self._exim else hosts
        for host in hosts:
            if hop:
                endpoint = Endpoint(host, hop.address.port)
                peer = Peer(
                    endpoint, EXIM_LOGIN, hop.secret, lmtp=True, tls=hop.create_client_tls_context()
                )
                yield from self._check_smtp_peer(
                    f"the gateway at {endpoint}", peer, "restart the gateway there, or upgrade it"
                )
            if port and (port.host in _WILDCARD_HOSTS or is_loopback(host)):
                yield _check_readiness(
                    Endpoint(host, port.port) if port.host in _WILDCARD_HOSTS else port
                )
        if self._server and (outcomes := self._server.gateway):
            address = f"postmaster@{self._domains[0]}"
            try:
                outcomes.create_transport().post_query(
                    "/outcomes", {"sender": address, "addresses": [address]}
                )
                yield Finding("ok", "it answers the key server's outcome queries")
            except TwinsealError:
                text = f"the key server cannot query it at {outcomes.address}"
                yield Finding("FAIL", text, "make [gateway] in keyserver.toml match [outcomes]")

    def _check_key_server(self) -> Findings:
        if self._gateway.keyserver:
            yield from keys.check_key_server(self._gateway, self._server, self._directory)

    def _check_mail_server(self) -> Findings:
        if self._exim:
            yield from self._exim.check_configuration(self._domains[0])
            yield from self._exim.check_domains(self._domains)
        elif self._gateway.milter and (postconf := find_executable("postconf")):
            yield from postfix.check_configuration(postconf)
            yield postfix.check_queue_timer()
        else:
            yield Finding("note", "it is not on this host", "run this check there too")

    def _check_dns(self) -> Findings:
        yield from dns.check_records(self._gateway, self._domains)
        if self._exim:
            yield dns.check_helo_spf(self._gateway, self._exim.options["primary_hostname"])
        elif postconf := self._gateway.find_postconf():
            helo_name = run_command(str(postconf), "-hx", "smtp_helo_name").strip()
            yield dns.check_helo_spf(self._gateway, helo_name)

    def _check_ports(self) -> Findings:
        fix = "start the mail server, and let it offer AUTH to the gateway and read reinject.secret"
        yield from self._check_smtp_peer(
            "re-injection", get_reinjection_peer(self._gateway, RelayPermission.INSIDE), fix
        )
        if self._server:
            mail = self._server.mail
            tls = ssl.create_default_context(cafile=mail.ca_file) if mail.starttls else None
            peer = Peer(mail.server, mail.sender, mail.password, tls=tls)
            fix = f"give {mail.sender} a login with the password in mail.secret; see [mail]"
            yield from self._check_smtp_peer("submission", peer, fix)
            self._submission = peer if "submission" in self._size_limits else None
            if self._exim and (port := self._exim.mx_port):
                peer = Peer(mail.server._replace(port=port))
                yield from self._check_smtp_peer("incoming mail", peer, "start Exim")
        if self._exim and (service := self._exim.mail_service):
            peer, fix = (
                Peer(service, tls=ssl.create_default_context()),
                "correct its name in exim.conf",
            )
            yield from self._check_smtp_peer("the mail service", peer, fix)

    def _check_smtp_peer(self, name: str, peer: Peer, fix: str) -> Findings:
        label = name if str(peer.address) in name else f"{name} at {peer.address}"
        try:
            with closing(peer.connect()) as smtp:
                self._size_limits[name] = int(smtp.esmtp_features.get("size") or 0)
                is_tls = isinstance(smtp.sock, ssl.SSLSocket)
                capabilities = [
                    "answers",
                    *["has verified TLS"] * is_tls,
                    *["accepts the login"] * bool(peer.login),
                ]
                yield Finding("ok", f"{label} {', '.join(capabilities)}")
                if isinstance(smtp.sock, ssl.SSLSocket):
                    yield check_expiry(
                        "its certificate", keys.get_days_until_expiry(smtp.sock), keys.RENEW_FIX
                    )
                smtp.putcmd("QUIT")
        except OSError as error:
            yield Finding("FAIL", f"{label}: {describe_error(error)}", fix)

    @property
    def _client_size_limit(self) -> int:
        """The mail server's size limit for clients, or 0 if it has none."""
        exim_limit = self._exim.client_size_limit if self._exim else None
        return self._size_limits.get("submission", 0) if exim_limit is None else exim_limit

    def _check_size_limits(self) -> Findings:
        if not {"submission", "re-injection"} <= self._size_limits.keys():
            return
        gateway_limits = [
            size for name, size in self._size_limits.items() if name.startswith("the gateway")
        ]
        gateway_limit, client_limit = (
            min(gateway_limits or [self._gateway.max_message_bytes]),
            self._client_size_limit,
        )
        if not self._gateway.milter:  # a milter rejects within the SMTP session
            yield build_finding(
                0 < client_limit <= gateway_limit,
                f"the gateway accepts the mail server's limit, {format_megabytes(client_limit)}",
                "the mail server accepts mail over the gateway's limit of"
                f" {format_megabytes(gateway_limit)}, which bounces",
                "lower message_size_limit, or raise max_message_bytes and restart the gateway",
            )
        yield from check_link_size_limit(self._server, client_limit)
        sealed_size = int(
            min(client_limit or gateway_limit, gateway_limit) * _ENCRYPTION_SIZE_FACTOR
        )
        for name in ("re-injection", "the mail service"):
            if (limit := self._size_limits.get(name)) is not None:
                yield build_finding(
                    not limit or limit >= sealed_size,
                    f"{name} accepts that size after encryption",
                    f"{name} accepts {format_megabytes(limit)},"
                    f" but sealed mail reaches {format_megabytes(sealed_size)}",
                    "raise its limit, or lower what people may send",
                    is_warning=name == "the mail service",
                )

    def _check_machine(self) -> Findings:
        max_message_size = min(self._client_size_limit or 2**63, self._gateway.max_message_bytes)
        # The systemd units set TMPDIR to /var/tmp.
        default_spool = (
            "/var/tmp" if (self._directory / "systemd").exists() else tempfile.gettempdir()
        )
        yield machine.check_disk_space(
            "the gateway's spool", self._gateway.spool or Path(default_spool), max_message_size
        )
        if self._exim:
            yield machine.check_disk_space(
                "Exim's spool", Path(self._exim.options["spool_directory"]), max_message_size
            )
        yield machine.check_clock()
        yield from machine.check_secret_permissions(
            sorted({*self._directory.iterdir(), *self._gateway.domain_keys})
        )

    def _send_probe(self) -> Findings:
        if self._submission and self._exim:
            yield from probe.probe_exim(self._exim, self._submission, self._probe_recipient)
        elif self._submission and self._gateway.milter:
            yield from probe.probe_postfix(
                self._submission, self._probe_recipient, self._gateway.coverage[0]
            )
        else:
            yield Finding("note", "none was sent", "it needs the mail server, and a login there")


def _check_readiness(endpoint: Endpoint) -> Finding:
    try:
        keys.fetch_url(f"http://{endpoint}/readyz")
    except HTTPError as error:
        cause = error.read(500).decode(errors="replace").strip()
        return Finding("FAIL", f"it is not ready: {cause}", "see its log")
    except OSError, HTTPException:
        return Finding("FAIL", f"nothing answers on {endpoint}", "start the gateway")
    return Finding("ok", "it is ready")
