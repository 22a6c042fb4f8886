import click

from twinseal_cli.options import exim_option
from twinseal_sandbox.demo import run_demo


@click.command("demo")
@exim_option
@click.option(
    "--size", type=click.IntRange(1, 700), default=10, show_default=True, help="Attachment, in MB."
)
def command(use_exim: bool, size: int) -> None:
    """Send, seal, deliver and open one message on loopback, and show each step."""
    run_demo(size, use_exim=use_exim)
