from pathlib import Path

import click

from twinseal_cli.options import NEW_FILE, check_paths_absent
from twinseal_cli.passphrase import Passphrase, passphrase_option
from twinseal_cli.services import site_option
from twinseal_deploy.site.backup import create_backup


@click.command("backup")
@click.argument("file", type=NEW_FILE)
@site_option
@click.option("--without-links", is_flag=True, help="Leave out the ciphertext in the link store.")
@passphrase_option
def command(file: Path, site_directory: Path, without_links: bool, passphrase: Passphrase) -> None:
    """Write the site's configuration, secrets, database and link store to FILE, under a passphrase.

    The services may be running. Mailboxes and queues are not included.
    """
    check_paths_absent(file)
    count = create_backup(
        site_directory, file, passphrase.read_new_passphrase(), with_links=not without_links
    )
    click.echo(f"Wrote {file}, with {count} files.")
