"""The examples of docs/users/command.md, run in document order."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.host import read_doc_commands
from support.machine import CHECKOUT, PATH
from support.mail import build_sample_message


def test_command_manual_examples_run_in_order(working_directory):
    for path in working_directory.glob("*.key*"):
        path.unlink()
    message = build_sample_message("alice@example.org", "bob@example.org")
    Path("letter.eml").write_bytes(message)
    Path("phrase").write_text("some words")
    environment = os.environ | {"PATH": PATH, "TWINSEAL_PASSPHRASE_FILE": "phrase"}
    script = "".join(
        read_doc_commands(each, "users/command.md")[0] for each in ("Keys", "Sealing", "Opening")
    )
    subprocess.run(["sh", "-ec", script], env=environment, check=True)
    assert Path("opened.eml").read_bytes() == message

    Path("opened.eml").unlink()
    (program,) = re.findall(
        r"(?ms)^```python\n(.*?)^```", (CHECKOUT / "docs/users/command.md").read_text()
    )
    run_options = {"input": b"some words\n" * 2, "start_new_session": True}
    verdict = subprocess.check_output([sys.executable, "-c", program], **run_options)
    assert (verdict[:9], Path("opened.eml").read_bytes()) == (b"Verified:", message)
