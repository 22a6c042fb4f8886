"""The command group. A subcommand's module is imported only when it runs."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from twinseal.errors import TwinsealError
from twinseal_cli.startup import exit_without_finalization, suspend_gc

# Each command's module under `commands`, and its summary for --help.
_COMMANDS = {
    "keygen": ("mail.keygen", "Make a key."),
    "seal": ("mail.seal", "Encrypt and sign a message."),
    "open": ("mail.open", "Decrypt a message and check who signed it."),
    "search": ("mail.search", "Find mail in a sealed Maildir, and export it."),
    "decrypt": ("site.decrypt", "Decrypt a saved message with the gateway's keys, as an admin."),
    "inspect": ("mail.inspect", "Describe a key or a sealed message."),
    "keys": ("keys", "Enrol, rotate and revoke keys; administer a key server."),
    "init": ("site.init", "Write the configuration and keys for a new site."),
    "keyserver": ("services.keyserver", "Run the key server, or back it up."),
    "gateway": ("services.gateway", "Run the gateway beside a mail server."),
    "tracker": ("services.tracker", "Report a mail server's log and queue, for tracking."),
    "trace": ("site.trace", "Show what happened to mail, for each recipient."),
    "queue": ("site.queue", "List the mail that waits and why, or retry it."),
    "check": ("site.check", "Report every error in the configuration, or in the running system."),
    "users": ("site.users", "Synchronize, add and offboard users."),
    "domains": ("site.domains", "Add a mail domain to a site."),
    "backup": ("site.backup", "Write a site's secrets and data to one encrypted file."),
    "restore": ("site.restore", "Bring a site back from such a file."),
    "renew": ("site.renew", "Replace the site's TLS certificate."),
    "upgrade": ("site.upgrade", "Write the mail server's configuration as this release does."),
    "container": ("services.container", "The entry points of docker-compose.yml."),
    "explain": (
        "site.explain",
        "Show what the gateway would do with mail from one address to another.",
    ),
    "demo": ("testing.demo", "Send, seal, deliver and open one message, and show each step."),
    "sandbox": ("testing.sandbox", "Run a small mail system on loopback until interrupted."),
    "bench": ("testing.bench", "Measure Twinseal beside GnuPG and OpenSSL."),
    "faults": ("testing.faults", "Send mail while things break, and audit every message."),
    "lab": ("testing.lab", "Rerun five papers' comparisons of RSA and ECC."),
    "testbed": ("testing.testbed", "Run a server, two clients and Prometheus on a shaped LAN."),
    "loadtest": ("testing.loadtest", "Send a load, account for every message, and write a report."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module_name, _ = _COMMANDS[cmd_name]
        with suspend_gc():
            command: click.Command = import_module(f"twinseal_cli.commands.{module_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="twinseal")
def twinseal() -> None:
    """Encrypted mail that takes both an elliptic-curve key and an RSA key to read."""


def run() -> NoReturn:
    """Run the command, and turn every expected error into one line and an exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that cleanup handlers run
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # otherwise importing NumPy spawns threads
    try:
        status = twinseal.main(prog_name="twinseal", standalone_mode=False)
        if sys.argv[1] in ("seal", "open"):
            exit_without_finalization(status or 0)
        sys.exit(status)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "twinseal"
        cause = " ".join(error.format_message().split()).rstrip(".")
        _exit_with_error(f"{cause}; see `{command} --help`", error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except TwinsealError as error:
        _exit_with_error(str(error), 1)
    except FileExistsError as error:
        name = error.filename2 or error.filename
        _exit_with_error(f"{name} exists and is never overwritten; choose another name", 1)
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        _exit_with_error(
            f"{path_prefix}{error.strerror or error}; fix that and run the command again", 1
        )


def _exit_with_error(message: str, status: int) -> NoReturn:
    click.echo(f"twinseal: {message}", err=True)
    sys.exit(status)
