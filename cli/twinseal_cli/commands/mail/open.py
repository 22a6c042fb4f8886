from contextlib import ExitStack
from pathlib import Path

import click

from twinseal.io.base64_lines import set_expected_size
from twinseal_cli import files
from twinseal_cli.opening.options import KeyOptions, add_key_options
from twinseal_cli.startup import suspend_gc


@click.command("open")
@add_key_options
@click.option(
    "--nested/--no-nested",
    "opens_attachments",
    default=True,
    help="Also open attached messages, as in a journal copy. Without, they stay as they were sent.",
)
@files.output_option
@files.input_argument
def command(
    key_options: KeyOptions, opens_attachments: bool, output: Path | None, source: Path | None
) -> int:
    """Decrypt IN.eml, or standard input, and check who signed it. It may be sealed or S/MIME.

    With neither --key nor --code, you are asked for an access code.

    Given a Maildir, it writes an opened copy of all of it to the new directory named by -o.
    The same command resumes that copy, or brings it up to date.

    Exit status: 0 verified, 3 opened but unverified or with an attached message still
    encrypted, 1 failed with no output, 2 usage.
    """
    if source and source.is_dir():
        with suspend_gc():
            from twinseal_cli.opening import credentials, maildir

        keys = credentials.Credentials(key_options)
        return maildir.open_maildir(source, output, keys, opens_attachments=opens_attachments)
    key_paths = key_options.key_paths
    with ExitStack() as stack:
        inputs = [*key_paths, source, *key_options.trusted_paths]
        spool = stack.enter_context(files.open_output(output, inputs, secret=True))
        with files.preallocate_output(output, spool, [source]) as input_bytes:
            from twinseal_cli.message_input import MessageInput, is_x509_file
            from twinseal_cli.opening import credentials, single

            message = MessageInput(source, stack)
            has_only_x509_keys = key_paths and all(map(is_x509_file, key_paths))
            is_smime = bool(has_only_x509_keys and not key_options.code) or message.is_smime()
            if not is_smime:
                set_expected_size(input_bytes)
        status, lines = single.open_message(
            message,
            spool,
            files.get_spool_directory(output),
            credentials.Credentials(key_options),
            is_smime=is_smime,
            opens_attachments=opens_attachments,
        )
    click.echo("\n".join(lines), err=True)
    return status
