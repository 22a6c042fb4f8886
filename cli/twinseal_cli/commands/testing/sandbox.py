import signal
from contextlib import suppress
from pathlib import Path

import click

from twinseal_cli.describe import print_rows
from twinseal_cli.options import exim_option
from twinseal_cli.signals import install_interrupt_handlers
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.sandbox import Sandbox


@click.command("sandbox")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@exim_option
def command(directory: Path, use_exim: bool) -> None:
    """Run a small mail system on loopback until interrupted. DIR/sandbox.json describes it."""
    install_interrupt_handlers()
    with suppress(KeyboardInterrupt), Sandbox(directory, use_exim=use_exim) as sandbox:
        print_rows(
            [
                ("Submission", f"{sandbox.sites[HOME].submission} (STARTTLS; log in by address)"),
                ("IMAP", str(sandbox.imap or "none: Dovecot is not installed")),
                ("Key server", sandbox.get_pin().url),
                ("Users", ", ".join(sandbox.users)),
                ("Passwords", str(sandbox.directory / "sandbox.json")),
            ]
        )
        click.echo("Ready. Stop it with Ctrl-C.")
        while True:
            signal.pause()
