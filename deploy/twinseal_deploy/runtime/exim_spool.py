"""Removes the plaintext that a killed Exim leaves in its spool. Run it before Exim starts."""

import shutil
import sys
from pathlib import Path


def remove_incomplete_messages(spool_directory: Path) -> None:
    """Exim writes a message's -H file before it answers 250, and ignores data without one."""
    for data_file in spool_directory.glob("input/**/*-D"):
        if not data_file.with_name(data_file.name.removesuffix("D") + "H").exists():
            data_file.unlink()
    for partial_header_file in spool_directory.glob("input/**/hdr.*"):
        partial_header_file.unlink()
    for scan_directory in spool_directory.glob("scan/*"):  # copies made for content scanners
        shutil.rmtree(scan_directory)


if __name__ == "__main__":
    remove_incomplete_messages(Path(sys.argv[1]))
