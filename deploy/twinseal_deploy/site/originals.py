"""The mail server's files as they were rendered, which tell an admin's edits from a release's."""

import hashlib
from pathlib import Path

from twinseal.io.output import write_file

ORIGINALS_DIRECTORY = "originals"


def save_original(directory: Path, name: str, text: str) -> None:
    """Earlier renderings stay, for a file that is rolled back or not yet installed."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    path = directory / ORIGINALS_DIRECTORY / f"{name.replace('/', '-')}.{digest}"
    path.parent.mkdir(exist_ok=True)
    write_file(path, text, replace=True)


def load_originals(directory: Path, name: str) -> list[str]:
    paths = (directory / ORIGINALS_DIRECTORY).glob(f"{name.replace('/', '-')}.*")
    return [path.read_text() for path in sorted(paths)]
