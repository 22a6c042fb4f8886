"""The server role: Exim, the gateway, the key server, Dovecot and Prometheus."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import jinja2

from twinseal.config import ConfigError
from twinseal.directory.admin import AdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient, attach_certificate
from twinseal.directory.settings import AdminSettings
from twinseal.io.output import write_file
from twinseal.keys.files import save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.material import Algorithm
from twinseal.keys.public import Scheme
from twinseal.keys.secret import SecretKey
from twinseal_deploy.site.model import Site
from twinseal_deploy.tls.certificates import make_authority
from twinseal_loadtest.load.target import Nodes, Target, get_target_path
from twinseal_loadtest.testbed import status
from twinseal_loadtest.testbed.ports import Port
from twinseal_loadtest.testbed.prometheus import create_prometheus_daemon
from twinseal_loadtest.testbed.web import serve_routes
from twinseal_sandbox.account import chown_to_server_account, get_server_account
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import lock_layout
from twinseal_sandbox.programs import create_site_daemon, find_program, start_daemons
from twinseal_sandbox.servers.dovecot import create_dovecot_daemon
from twinseal_sandbox.servers.exim import Exim, find_exim

DOMAIN = "load.test"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("twinseal_loadtest.testbed", "."), trim_blocks=True
)


@contextmanager
def run_server(
    directory: Path, nodes: Nodes, schemes: Sequence[Scheme], reader_count: int
) -> Iterator[None]:
    """A restart in the same `directory` keeps the accounts and Prometheus's data."""
    exim, imap_program = find_exim(), find_program("dovecot")
    if not imap_program:
        raise SandboxError("Dovecot is missing; install it, or run `make tools` in the checkout")
    host, target = nodes.server, get_target_path(directory)
    if target.exists() and Target.load(target).testbed != nodes:
        raise ConfigError(f"{directory} was set up for other addresses; name a new directory")
    with ExitStack() as stack:
        layout = stack.enter_context(lock_layout(directory / "server"))
        site = _build_site(layout.servers / DOMAIN, host)
        jobs = {
            "gateway": [site.metrics],
            "keyserver": [site.keyserver_metrics],
            "sender": [Port.SENDER.to_endpoint(nodes.sender)],
            "reader": [Port.READER.to_endpoint(nodes.reader)],
        }
        # Start Prometheus first: it takes five seconds to begin scraping.
        start_daemons(
            stack,
            [
                create_prometheus_daemon(
                    layout.directory / "prometheus", Port.PROMETHEUS.to_endpoint(host), jobs
                )
            ],
        )
        if is_new := not layout.passwords:
            _write_site(site)
            for name, _ in _list_accounts(schemes, reader_count):
                layout.passwords[f"{name}@{DOMAIN}"] = site.add_user(name)
        mta = Exim(exim, site)
        without_tls = f"{nodes.reader} 127.0.0.1" if nodes.share_a_machine else ""
        imap = create_dovecot_daemon(
            imap_program,
            site,
            Port.IMAP.to_endpoint(host),
            Port.SASL.to_endpoint(host),
            without_tls,
        )
        mail_servers = [mta, stack.enter_context(imap)]
        chown_to_server_account(layout.servers)
        start_daemons(stack, [create_site_daemon("keyserver", site, site.keyserver), *mail_servers])
        start_daemons(stack, [create_site_daemon("gateway", site, site.metrics)])
        if is_new:
            _write_client_files(
                target, site, nodes, layout.passwords, _list_accounts(schemes, reader_count)
            )
            layout.save_layout()
        stack.enter_context(serve_routes(Port.STATUS.to_endpoint(host), status.build_routes(site)))
        yield


def _build_site(directory: Path, host: str) -> Site:
    loopback_address = host if ip_address(host).is_loopback else "127.0.0.1"
    internal_ports = (
        Port.MX,
        Port.LMTP,
        Port.REINJECT,
        Port.OUTCOMES,
        Port.METRICS,
        Port.KEYSERVER_METRICS,
    )
    return Site(
        directory,
        DOMAIN,
        host,
        submission=Port.SUBMISSION.to_endpoint(host),
        keyserver=Port.KEYSERVER.to_endpoint(host),
        retry_seconds=1,
        workers=None,
        nameserver=Port.NO_DNS.to_endpoint(
            loopback_address
        ),  # no DNS, so no mail can leave the testbed
        allow_baseline_schemes=True,
        exim_account=get_server_account(),
        **{port.name.lower(): port.to_endpoint(loopback_address) for port in internal_ports},  # type: ignore[arg-type]
    )


def _write_site(site: Site) -> None:
    site.directory.mkdir()
    site.write_certificate(make_authority([DOMAIN, site.hostname]))
    (site.directory / "ca.key").unlink()  # without it, the services use the node's address
    site.write_files()


def _list_accounts(schemes: Sequence[Scheme], reader_count: int) -> list[tuple[str, Scheme]]:
    roles = ["sender", *(f"reader{number}" for number in range(1, reader_count + 1))]
    return [(f"{role}-{scheme}", scheme) for scheme in schemes for role in roles]


def _write_client_files(
    target: Path,
    site: Site,
    nodes: Nodes,
    passwords: dict[str, str],
    accounts: Sequence[tuple[str, Scheme]],
) -> None:
    target.parent.mkdir(mode=0o700)
    shutil.copy(site.directory / "ca.crt", target.parent)
    admin = AdminClient(AdminSettings.load(site.directory / "admin.toml"))
    directory = DirectoryClient(admin.pin)
    pin = replace(admin.pin, document=directory.refresh_document().raw)
    for name, scheme in accounts:
        # As in the paper, the RSA scheme also signs with RSA.
        signing = Algorithm.RSA if scheme is Scheme.RSA else Algorithm.P256
        key = SecretKey.generate(f"{name}@{DOMAIN}", scheme=scheme, signing=signing)
        list(admin.import_keys([key.public]))
        key = attach_certificate(key, KeyOwnerClient(directory, key).fetch_certificate() or "")
        save_keyring(target.parent / f"{key.public.name}.key", pin.add_to_keyring(Keyring((key,))))
    template_context = {
        "site": site,
        "pin": pin,
        "passwords": passwords,
        "imap": Port.IMAP.to_endpoint(site.hostname),
        **nodes.model_dump(),
    }
    write_file(
        target,
        _TEMPLATES.get_template("target.toml.j2").render(template_context) + "\n",
        mode=0o600,
    )
