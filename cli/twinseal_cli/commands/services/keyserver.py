import asyncio
from pathlib import Path

import click

from twinseal.service.logs import configure_logging
from twinseal_cli.describe import RESTORE_REMINDER
from twinseal_cli.options import EXISTING_FILE, NEW_FILE, check_paths_absent
from twinseal_cli.passphrase import Passphrase, passphrase_option
from twinseal_cli.services import create_config_option
from twinseal_cli.startup import suspend_gc
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage import backup


@click.group("keyserver", invoke_without_command=True)
@create_config_option("keyserver.toml")
@click.pass_context
def command(context: click.Context, config: Path) -> None:
    """Run the key server. SIGHUP takes up a renewed certificate."""
    context.obj = KeyServerSettings.load(config)
    if context.invoked_subcommand is None:
        with suspend_gc():
            from twinseal_keyserver.service import KeyServerService

        configure_logging()
        with asyncio.Runner(loop_factory=KeyServerService.create_event_loop) as runner:
            runner.run(KeyServerService(context.obj).run())


@command.command("backup")
@click.argument("file", type=NEW_FILE)
@click.option("--no-passphrase", is_flag=True, help="Store the directory's key unencrypted.")
@passphrase_option
@click.pass_obj
def back_up(
    settings: KeyServerSettings, file: Path, no_passphrase: bool, passphrase: Passphrase
) -> None:
    """Write the whole database to FILE. The server may be running."""
    check_paths_absent(file)
    backup.back_up_database(
        settings, file, None if no_passphrase else passphrase.read_new_passphrase(is_optional=True)
    )
    click.echo(f"Wrote {file}.")


@command.command()
@click.argument("file", type=EXISTING_FILE)
@passphrase_option
@click.pass_obj
def restore(settings: KeyServerSettings, file: Path, passphrase: Passphrase) -> None:
    """Fill an empty database from the backup FILE."""
    backup.restore_database(settings, file, passphrase.read_existing_passphrase)
    click.echo(f"Restored. {RESTORE_REMINDER}")
