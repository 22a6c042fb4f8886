from pathlib import Path

import click

from twinseal_cli.describe import RESTORE_REMINDER
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.passphrase import Passphrase, passphrase_option
from twinseal_cli.services import site_option
from twinseal_deploy.site.backup import restore_backup


@click.command("restore")
@click.argument("file", type=EXISTING_FILE)
@site_option
@click.option("--keep-database", is_flag=True, help="PostgreSQL still has the key server's data.")
@click.option(
    "--into-sqlite", is_flag=True, help="The key server moves the data to PostgreSQL at its start."
)
@passphrase_option
def command(
    file: Path, site_directory: Path, passphrase: Passphrase, **database_options: bool
) -> None:
    """Fill a new or empty site directory from FILE, which `twinseal backup` wrote."""
    original_directory = restore_backup(
        file, site_directory, passphrase.read_existing_passphrase, **database_options
    )
    click.echo(f"Restored {site_directory}. {RESTORE_REMINDER}")
    if original_directory != site_directory:
        click.echo(
            f"Its files still name {original_directory}: move it there, or run"
            f" `twinseal upgrade --write` in {site_directory}."
        )
