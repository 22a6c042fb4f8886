"""The services that a load test needs besides its target (reader, Prometheus), and disk checks."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from twinseal.config import ConfigError, Endpoint
from twinseal_loadtest.load.scenario import Load, ScheduledMessage
from twinseal_loadtest.load.target import Target
from twinseal_loadtest.testbed import lan
from twinseal_loadtest.testbed.network import enter_namespace
from twinseal_loadtest.testbed.ports import Port
from twinseal_loadtest.testbed.prometheus import Prometheus, create_prometheus_daemon
from twinseal_loadtest.testbed.web import fetch_json, serve_routes
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import allocate_endpoint, start_daemons

_SERVER_COPIES = 3  # two in Exim's spool and one in the gateway's, excluding the mailboxes
_THUNDERBIRD_COPIES = 4


@dataclass(frozen=True)
class LoadEnvironment:
    target: Target
    reader: Endpoint
    prometheus: Prometheus
    status: Endpoint | None  # queue and disk status endpoint; only the testbed's server has one

    @property
    def description(self) -> str:
        if not (nodes := self.target.testbed):
            return "a deployment of the tester's, with the sender and reader on this machine"
        if nodes.sender_namespace:
            return "three network namespaces on this machine, on a bridge shaped to 1 Gbit/s"
        if nodes.server.startswith("127."):
            return "three nodes on this machine's loopback, with no limit on the link's speed"
        return "three nodes on a network; the machine described here is the sender"

    def get_queued_ids(self) -> list[str]:
        return fetch_json("the server", self.status, "/status")["queued"] if self.status else []

    def is_gateway_busy(self) -> bool:
        """The server long-polls: it returns True only after the gateway is busy for a second."""
        assert self.status
        return bool(fetch_json("the server", self.status, "/gateway-busy"))

    def check_disk_space(self, load: Load, schedule: Sequence[ScheduledMessage]) -> None:
        concurrent_count = 2 * load.scenario.concurrency if load.scenario else 1 + load.overlaps
        peak_bytes = sum(
            sorted(scheduled.message.wire_bytes for scheduled in schedule)[-concurrent_count:]
        )
        if self.status:
            free_bytes = fetch_json("the server", self.status, "/status")["free_bytes"]
            _check_free_space(
                "the server", peak_bytes * (_SERVER_COPIES + load.recipients), free_bytes
            )
        if load.client == "thunderbird":
            free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
            _check_free_space("Thunderbird", peak_bytes * _THUNDERBIRD_COPIES, free_bytes)


def _check_free_space(component: str, required_bytes: int, free_bytes: int) -> None:
    if required_bytes > free_bytes:
        raise SandboxError(
            f"{component} needs {required_bytes / 1e9:,.1f} GB of disk space"
            f" and has {free_bytes / 1e9:,.1f} GB;"
            " free some space, set TMPDIR to a larger disk, or reduce the load"
        )


@contextmanager
def start_environment(
    load: Load, target_file: Path | None, log_progress: Callable[[str], None]
) -> Iterator[LoadEnvironment]:
    """Start a testbed if `target_file` is None. The calling thread joins the sender's namespace."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="twinseal-load-")))
        directory.chmod(0o711)
        if not target_file:
            log_progress("Starting the testbed.")
            testbed = lan.start_testbed(directory, load.schemes, load.recipients, log_progress)
            target_file = stack.enter_context(testbed)
        target = Target.load(target_file)
        if nodes := target.testbed:
            if nodes.sender_namespace and not nodes.sender_namespace.exists():
                raise SandboxError(f"the testbed of {target_file} has stopped; start it again")
            stack.enter_context(enter_namespace(nodes.sender_namespace))
            sender, reader = (
                Port.SENDER.to_endpoint(nodes.sender),
                Port.READER.to_endpoint(nodes.reader),
            )
            prometheus_endpoint, status = (
                Port.PROMETHEUS.to_endpoint(nodes.server),
                Port.STATUS.to_endpoint(nodes.server),
            )
        else:
            sender, reader, prometheus_endpoint, status = (
                *(allocate_endpoint() for _ in range(3)),
                None,
            )
            jobs = {"gateway": target.gateway_metrics, "keyserver": target.keyserver_metrics}
            jobs |= {"sender": [sender], "reader": [reader]}
            options = (f"--target={target_file}", f"--listen={reader}")
            local_reader = lan.create_role_daemon(directory, "reader", reader, *options)
            start_daemons(
                stack,
                [
                    create_prometheus_daemon(directory / "prometheus", prometheus_endpoint, jobs),
                    local_reader,
                ],
            )
        try:
            stack.enter_context(serve_routes(sender, {}))
        except ConfigError as error:
            raise SandboxError(f"{error}; a testbed takes one test at a time") from None
        yield LoadEnvironment(target, reader, Prometheus(prometheus_endpoint), status)
