"""Options that several subcommands share."""

from pathlib import Path

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

key_option = click.option(
    "--key", "key_path", required=True, type=EXISTING_FILE, help="Your secret key file."
)
exim_option = click.option(
    "--exim", "use_exim", is_flag=True, help="Use real Exim instead of the embedded stand-in."
)


def check_paths_absent(*paths: Path) -> None:
    """Raise if any of `paths` exists, before prompting for a passphrase. Writing rechecks."""
    for path in paths:
        if path.exists():
            raise FileExistsError(0, "File exists", str(path))
