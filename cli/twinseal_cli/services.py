"""Options and helpers shared by the subcommands that read a service's configuration."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click

from twinseal_cli.options import EXISTING_FILE

if TYPE_CHECKING:
    from twinseal_gateway.gateway import Gateway


def create_config_option[Command: Callable[..., object]](
    default: str,
) -> Callable[[Command], Command]:
    return click.option("-c", "--config", type=EXISTING_FILE, default=default, show_default=True)


site_option = click.option(
    "--site",
    "site_directory",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    envvar="TWINSEAL_SITE",
    show_default=True,
    show_envvar=True,
    help="The directory that `init` wrote.",
)


def add_certificate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the --tls-* options, which `command` receives as `own_certificate`."""

    @click.option("--tls-cert", type=EXISTING_FILE, help="A certificate, with its chain, as PEM.")
    @click.option("--tls-key", type=EXISTING_FILE, help="The certificate's key.")
    @click.option("--tls-ca", type=EXISTING_FILE, help="The certificate's CA, if that is private.")
    @wraps(command)
    def run_with_certificate(
        tls_cert: Path | None, tls_key: Path | None, tls_ca: Path | None, **options: object
    ) -> None:
        from twinseal_deploy.site.init import ProvidedCertificate

        own_certificate = (
            ProvidedCertificate(tls_cert, tls_key, tls_ca) if tls_cert and tls_key else None
        )
        if not own_certificate and (tls_cert or tls_key or tls_ca):
            raise click.UsageError("give both --tls-cert and --tls-key")
        command(own_certificate=own_certificate, **options)

    return run_with_certificate


@contextmanager
def open_offline_gateway(config: Path) -> Iterator[Gateway]:
    """Yield a gateway with no listeners and a temporary cache, isolated from a running one."""
    from twinseal_gateway.gateway import Gateway
    from twinseal_milter.settings import ServiceSettings

    with tempfile.TemporaryDirectory(prefix="twinseal-") as cache:
        yield Gateway(ServiceSettings.load(config).model_copy(update={"cache": Path(cache)}))
