from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from twinseal.address import canonicalize_address
from twinseal.errors import LookupFailedError
from twinseal_cli.describe import print_rows
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.services import create_config_option, open_offline_gateway
from twinseal_gateway.model import Origin
from twinseal_gateway.pipeline.saved_mail import load_saved_message
from twinseal_gateway.policy.preview import PreviewInputError, preview_outcomes, select_addresses

_ORIGINS = [origin.value for origin in Origin if origin is not Origin.INBOUND]


@click.command("explain")
@click.argument("addresses", metavar="[FROM TO...]", nargs=-1, type=canonicalize_address)
@click.option(
    "--message",
    "message_path",
    type=EXISTING_FILE,
    metavar="FILE",
    help="Apply the content rules to this saved message. FROM and TO default to its header's.",
)
@click.option("--origin", type=click.Choice(_ORIGINS), default="submitted", show_default=True)
@click.option("--demand", is_flag=True, help="As if the sender had demanded encryption.")
@create_config_option("gateway.toml")
def command(
    addresses: tuple[str, ...], message_path: Path | None, origin: str, demand: bool, config: Path
) -> None:
    """Show the rule, the key and the outcome for mail from FROM to each TO. Nothing is sent."""
    with ExitStack() as stack:
        file = stack.enter_context(message_path.open("rb")) if message_path else None
        message = load_saved_message(file) if file else None
        with _report_usage_errors():
            sender, recipients = select_addresses("".join(addresses[:1]), addresses[1:], message)
        gateway = stack.enter_context(open_offline_gateway(config))
        try:
            gateway.context.accounts.ensure_copy()
        except LookupFailedError as error:
            click.echo(f"Warning: the company directory cannot be fetched: {error}", err=True)
        with _report_usage_errors():
            rows = preview_outcomes(
                gateway, Origin(origin), sender, recipients, message, is_sensitive=demand
            )
    for index, address in enumerate(recipients):
        click.echo("\n" * bool(index), nl=False)
        print_rows([("To", address), *rows[address]])


@contextmanager
def _report_usage_errors() -> Iterator[None]:
    try:
        yield
    except PreviewInputError as error:
        raise click.UsageError(str(error)) from None
