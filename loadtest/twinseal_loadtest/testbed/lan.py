"""The testbed on one machine, started with the same commands as on three."""

import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from twinseal.config import Endpoint
from twinseal.keys.public import Scheme
from twinseal_loadtest.load.target import get_target_path
from twinseal_loadtest.testbed.network import (
    Host,
    NoNamespacesError,
    create_network,
    enter_namespace,
)
from twinseal_loadtest.testbed.ports import Port
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import TWINSEAL, Daemon, start_daemons

_ROLES = ("server", "sender", "reader")


@contextmanager
def start_testbed(
    directory: Path,
    schemes: Sequence[Scheme],
    reader_count: int,
    log_progress: Callable[[str], None],
    *,
    reachable: bool = False,
) -> Iterator[Path]:
    """Yield the path of the sender's target file. On exit, `directory` is emptied."""
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise SandboxError(f"{directory} is not empty; name a new directory")
    with ExitStack() as stack:
        for name in ("server", "clients", "log"):
            stack.callback(shutil.rmtree, directory / name, ignore_errors=True)
        try:
            hosts = stack.enter_context(create_network(_ROLES, reachable=reachable))
        except NoNamespacesError as error:
            log_progress(f"Running on loopback, with no limit on the link's speed: {error}.")
            subnet = ".".join(map(str, random.SystemRandom().sample(range(1, 255), 2)))
            hosts = {role: Host(f"127.{subnet}.{n}") for n, role in enumerate(_ROLES, 1)}
        server, sender, reader = hosts.values()
        options = [f"--address={server.address}", f"--sender={sender.address}"]
        options += [f"--reader={reader.address}", f"--recipients={reader_count}", "--shared"]
        with enter_namespace(server.namespace):
            endpoint = Port.STATUS.to_endpoint(server.address)
            start_daemons(
                stack,
                [
                    create_role_daemon(
                        directory, "server", endpoint, *options, _format_schemes_option(schemes)
                    )
                ],
            )
        with enter_namespace(reader.namespace):
            start_daemons(
                stack,
                [create_role_daemon(directory, "reader", Port.READER.to_endpoint(reader.address))],
            )
        if sender.namespace:
            with get_target_path(directory).open("a") as target:
                target.write(f'sender_namespace = "{sender.namespace}"\n')
        yield get_target_path(directory)


def create_role_daemon(directory: Path, name: str, endpoint: Endpoint, *options: str) -> Daemon:
    (directory / "log").mkdir(exist_ok=True)
    command = [*TWINSEAL, "testbed", str(directory), f"--role={name}", *options]
    return Daemon(command, endpoint, directory / "log" / f"{name}.log", start_seconds=600)


def _format_schemes_option(schemes: Sequence[Scheme]) -> str:
    return "--schemes=" + ",".join(schemes)
