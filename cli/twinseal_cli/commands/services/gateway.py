import asyncio
from pathlib import Path

import click

from twinseal.service.logs import configure_logging
from twinseal_cli.services import create_config_option
from twinseal_milter.service import GatewayService


@click.command("gateway")
@create_config_option("gateway.toml")
def command(config: Path) -> None:
    """Take mail from the MTA, encrypt or open it, and hand it back. SIGHUP reloads."""
    configure_logging()
    asyncio.run(GatewayService(config).run())
