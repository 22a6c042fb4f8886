"""Virtual hosts: network namespaces joined by a bridge in a separate namespace.

The namespaces are anonymous, so the kernel deletes each when its last user exits.
"""

import os
import random
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import find_program

_THREAD_NAMESPACE = Path("/proc/thread-self/ns/net")
_BENCHMARK_NETWORK = IPv4Network("198.18.0.0/15")  # RFC 2544 appendix C.2.2
_GIGABIT = "root tbf rate 1gbit burst 256kb latency 10ms"


class NoNamespacesError(SandboxError):
    """Network namespaces are unavailable: they require Linux, root and iproute2."""


@dataclass(frozen=True)
class Host:
    address: str
    namespace: Path | None = None  # None for the machine's default namespace


LOOPBACK = Host("127.0.0.1")


@contextmanager
def enter_namespace(namespace: Path | None) -> Iterator[None]:
    """Sockets, threads and processes that this thread creates in the block use `namespace`."""
    with ExitStack() as stack:
        if namespace:
            original, target = (
                stack.enter_context(each.open()) for each in (_THREAD_NAMESPACE, namespace)
            )
            _call_kernel(os.setns, target.fileno(), os.CLONE_NEWNET)
            stack.callback(_call_kernel, os.setns, original.fileno(), os.CLONE_NEWNET)
        yield


@contextmanager
def create_network(
    names: Sequence[str], *, shaped: bool = True, reachable: bool = False
) -> Iterator[dict[str, Host]]:
    """Create a host for each of `names`, with no route out. `reachable` adds this machine."""
    _check_namespace_support()
    with ExitStack() as stack:
        switch, addresses = _create_namespace(stack), map(str, _choose_unused_subnet().hosts())
        _run_batch(switch, "ip", "link add lan type bridge", "link set lan up")
        local_host = Host(next(addresses))
        hosts = {name: Host(next(addresses), _create_namespace(stack)) for name in names}
        for number, host in enumerate(hosts.values()):
            _connect_host(switch, f"port{number}", host, "eth0")
            _run_batch(host.namespace, "ip", "link set lo up")
            if shaped:
                _run_batch(switch, "tc", f"qdisc add dev port{number} {_GIGABIT}")
                _run_batch(host.namespace, "tc", f"qdisc add dev eth0 {_GIGABIT}")
        if reachable:
            _connect_host(switch, "own", local_host, f"twinseal{os.getpid()}")
            stack.callback(_run_batch, switch, "ip", "link delete own")
        yield hosts


def set_link(host: Host, *, up: bool, device: str = "eth0") -> None:
    _run_batch(host.namespace, "ip", f"link set {device} {'up' if up else 'down'}")


def unshare_network_and_mounts() -> None:
    """Move this thread permanently to new network and mount namespaces, with loopback up."""
    _check_namespace_support()
    _call_kernel(os.unshare, os.CLONE_NEWNET | os.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    set_link(LOOPBACK, up=True, device="lo")


def _check_namespace_support() -> None:
    if not (_THREAD_NAMESPACE.exists() and os.geteuid() == 0):
        raise NoNamespacesError("network namespaces need root, on Linux")
    if not (find_program("ip") and find_program("tc")):
        raise NoNamespacesError("iproute2 is not installed")


def _connect_host(switch: Path, port: str, host: Host, device: str) -> None:
    _run_batch(
        host.namespace,
        "ip",
        f"link add {device} type veth peer name {port} netns {switch}",
        f"address add {host.address}/24 dev {device}",
        f"link set {device} up",
    )
    _run_batch(switch, "ip", f"link set {port} master lan up")


def _choose_unused_subnet() -> IPv4Network:
    routes = _run_batch(None, "ip", "route show")
    subnets = [
        each for each in _BENCHMARK_NETWORK.subnets(new_prefix=24) if str(each) not in routes
    ]
    return random.SystemRandom().choice(subnets)


def _create_namespace(stack: ExitStack) -> Path:
    with enter_namespace(_THREAD_NAMESPACE):
        _call_kernel(os.unshare, os.CLONE_NEWNET)
        namespace_file = stack.enter_context(_THREAD_NAMESPACE.open())
    return Path(f"/proc/{os.getpid()}/fd/{namespace_file.fileno()}")


def _call_kernel(system_call: Callable[..., None], *arguments: int) -> None:
    try:
        system_call(*arguments)
    except OSError as error:
        raise NoNamespacesError(f"cannot use a network namespace: {error.strerror}") from None


def _run_batch(namespace: Path | None, program: str, *commands: str) -> str:
    command = [str(find_program(program)), "-batch", "-"]
    with enter_namespace(namespace):
        process = subprocess.run(command, input="\n".join(commands), capture_output=True, text=True)
    if process.returncode:
        raise NoNamespacesError(f"{program} failed: {process.stderr.partition(os.linesep)[0]}")
    return process.stdout
