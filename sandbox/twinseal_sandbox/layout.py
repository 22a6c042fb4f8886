"""The sandbox's files and ports. They are created once and reused by later starts."""

import fcntl
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from twinseal.config import Endpoint
from twinseal.io.output import write_file
from twinseal_deploy.site.model import Site, parse_added_domains
from twinseal_deploy.tls.certificates import make_authority
from twinseal_sandbox.account import get_server_account, is_accessible_to_servers
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.servers.postfix import OWNER

HOME, PARTNER, OUTSIDE = DOMAINS = ("a.test", "b.test", "c.test")
_PORTS = (
    "mx",
    "submission",
    "lmtp",
    "reinject",
    "metrics",
    "keyserver",
    "keyserver_metrics",
    "outcomes",
)
_STATE_FILE = ".twinseal-sandbox"


@dataclass
class Layout:
    directory: Path
    servers: Path
    ports: dict[str, int]
    passwords: dict[str, str]
    has_postfix: bool = False
    max_message_bytes: int = Site.max_message_bytes

    def get_endpoint(self, name: str) -> Endpoint:
        if name not in self.ports:
            self.ports[name] = allocate_endpoint().port
        return Endpoint("127.0.0.1", self.ports[name])

    def build_site(self, domain: str) -> Site:
        return Site(
            self.servers / domain,
            domain,
            "localhost",
            other_domains=parse_added_domains(sorted((self.servers / domain).glob("*.key"))),
            stores_links=True,
            max_message_bytes=self.max_message_bytes,
            retry_seconds=1,
            routes={
                other: self.get_endpoint(f"{other} mx") for other in DOMAINS if other != domain
            },
            nameserver=self.get_endpoint("nameserver"),
            mta="postfix" if self.has_postfix and domain == HOME else "exim",
            postfix_queue=self.servers / domain / "postfix" / "queue",
            postfix_group=OWNER,
            postconf=self.servers / domain / "postfix" / "bin" / "postconf",
            console=self.get_endpoint("console") if domain == HOME else None,
            exim_account=get_server_account(),
            **{name: self.get_endpoint(f"{domain} {name}") for name in _PORTS},  # type: ignore[arg-type]
        )

    def write_sites(self) -> None:
        authority = make_authority(DOMAINS)
        write_file(self.directory / "ca.crt", authority.certificate_pem)
        for site in map(self.build_site, DOMAINS):
            site.directory.mkdir()
            site.write_certificate(authority)
            site.write_files()

    def save_layout(self) -> None:
        state = json.dumps({"ports": self.ports, "passwords": self.passwords})
        (self.directory / _STATE_FILE).write_text(state)


@contextmanager
def lock_layout(directory: Path) -> Iterator[Layout]:
    """Lock `directory` against a second sandbox. A new layout has no passwords."""
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()) and not (directory / _STATE_FILE).exists():
        raise SandboxError(f"{directory} is not empty; name a new directory")
    (directory / _STATE_FILE).touch(mode=0o600)
    with (directory / _STATE_FILE).open() as state, ExitStack() as stack:
        try:
            fcntl.flock(state, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(
                f"a sandbox is already running in {directory}; stop it first"
            ) from None
        saved, servers = json.loads(state.read() or "{}"), directory / "servers"
        if not saved and servers.exists():
            raise SandboxError(f"the sandbox in {directory} never finished starting; delete it")
        servers.mkdir(exist_ok=True)
        if not is_accessible_to_servers(servers):
            servers = stack.enter_context(_relocate_directory(servers))
        yield Layout(directory, servers, saved.get("ports", {}), saved.get("passwords", {}))


@contextmanager
def _relocate_directory(servers: Path) -> Iterator[Path]:
    """Move `servers` to the temporary directory for the block: `nobody` cannot reach it."""
    if not servers.is_symlink():
        temporary_directory = Path(tempfile.mkdtemp(prefix="twinseal-"))
        temporary_directory.rmdir()
        shutil.move(servers, temporary_directory)
        servers.symlink_to(temporary_directory)
    temporary_directory = servers.resolve()
    try:
        yield temporary_directory
    finally:
        servers.unlink()
        shutil.move(temporary_directory, servers)
