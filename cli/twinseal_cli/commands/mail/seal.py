from pathlib import Path

import click

from twinseal.io.base64_lines import set_expected_size
from twinseal_cli import files
from twinseal_cli.options import EXISTING_FILE, key_option
from twinseal_cli.passphrase import Passphrase, passphrase_option


@click.command("seal")
@key_option
@click.option(
    "--to", multiple=True, required=True, metavar="KEY.pub|ADDRESS", help="Once for each."
)
@files.output_option
@click.option("--attach", multiple=True, type=EXISTING_FILE, help="Build a message around this.")
@click.option("--subject", help="With --attach: the subject, by default the file names.")
@click.option("--text", help="With --attach: the message's text.")
@click.option("--allow-baseline", is_flag=True, help="Accept the one-layer schemes ecc and rsa.")
@passphrase_option
@files.input_argument
def command(
    key_path: Path,
    to: tuple[str, ...],
    output: Path | None,
    attach: tuple[Path, ...],
    subject: str | None,
    text: str | None,
    allow_baseline: bool,
    passphrase: Passphrase,
    source: Path | None,
) -> None:
    """Encrypt and sign IN.eml, or standard input."""
    if attach and source:
        raise click.UsageError("--attach builds the message, so leave out IN.eml")
    if not attach and (subject or text):
        raise click.UsageError("--subject and --text go with --attach")
    inputs = [key_path, source, *attach, *map(Path, to)]
    with files.open_output(output, inputs, secret=False) as target:
        with files.preallocate_output(output, target, attach or [source]) as input_bytes:
            from twinseal.keys.files import load_keyring
            from twinseal_cli.recipients import Recipients
            from twinseal_cli.sealing import compose_with_attachments, seal_message

            set_expected_size(input_bytes)

        keyring = load_keyring(key_path, passphrase.read_existing_passphrase)
        recipients = Recipients(to, keyring)
        if attach:
            message = compose_with_attachments(
                keyring.current.public, recipients.addresses, subject, text, attach
            )
        else:
            message = files.read_input_blocks(source, "Sealing")
        seal_message(keyring, recipients, message, target, allow_baseline=allow_baseline)
