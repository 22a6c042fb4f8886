from collections import Counter
from pathlib import Path

import click

from twinseal.container.header import Header
from twinseal.container.stanzas import SCHEME_IDS
from twinseal.errors import TwinsealError
from twinseal.io.streams import BlockReader
from twinseal.keys.files import load_keyring, load_public_key, read_key_text
from twinseal.keys.keyring import is_encrypted_key_file
from twinseal.mail.outer import NotSealedError, find_container
from twinseal_cli.describe import SCHEME_DESCRIPTIONS, Row, describe_key, print_rows
from twinseal_cli.files import read_file_blocks
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.passphrase import Passphrase, passphrase_option


@click.command("inspect")
@passphrase_option
@click.argument("file", type=EXISTING_FILE)
def command(passphrase: Passphrase, file: Path) -> None:
    """Describe FILE, a key or a sealed message. No secret is shown."""
    prefix = next(read_file_blocks(file), b"")[:256].decode("utf-8-sig", "replace").lstrip()
    if prefix.startswith(("{", "eyJ")):
        print_rows(_describe_key_file(file, passphrase))
    else:
        print_rows(_describe_message(file))


def _describe_key_file(file: Path, passphrase: Passphrase) -> list[Row]:
    text = read_key_text(file)
    if is_encrypted_key_file(text) and not passphrase.file:
        return [("Type", "secret key, under a passphrase; inspect its .pub file for the details")]
    if not is_encrypted_key_file(text) and not text.lstrip().startswith("{"):
        return [("Type", "public key"), *describe_key(load_public_key(file))]
    keyring = load_keyring(file, passphrase.read_existing_passphrase)
    return [
        (
            "Type",
            f"secret key, {'under a' if is_encrypted_key_file(text) else 'with no'} passphrase",
        ),
        *describe_key(keyring.current.public),
        ("Other keys", str(len(keyring.keys) - 1)),
    ]


def _describe_message(file: Path) -> list[Row]:
    outer, container = find_container(read_file_blocks(file))
    reader = BlockReader(container)
    try:
        header = Header.read(reader)
    except NotSealedError:
        raise TwinsealError(
            f"{file} is neither a Twinseal key nor a sealed message; check the file name"
        ) from None
    rows = [("Type", "sealed message, format version 1")]
    if outer:
        for name in ("From", "To", "Cc", "Date"):
            rows += [(f"Outer {name}", value) for value in outer.get_values(name.lower())]
    counts = Counter(stanza.scheme_id for stanza in header.stanzas)
    scheme_counts = {scheme: counts.pop(SCHEME_IDS[scheme], 0) for scheme in SCHEME_DESCRIPTIONS}
    summaries = [f"{count} {scheme}" for scheme, count in scheme_counts.items() if count]
    weakest = [SCHEME_DESCRIPTIONS[scheme] for scheme, count in scheme_counts.items() if count][-1:]
    if counts:
        summaries.append(f"{counts.total()} of unknown scheme")
    return [
        *rows,
        ("Stanzas", ", ".join(summaries)),
        ("Protection", "unknown" if counts else weakest[0]),
        ("Payload", f"{sum(map(len, reader)):,} bytes; the signer shows only once it is opened"),
    ]
