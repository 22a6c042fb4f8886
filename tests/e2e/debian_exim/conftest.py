"""The drop-ins, on Debian's stock configuration with logins, aliases and a content check."""

import pytest

from support.debian_exim import install_on_debian_exim
from support.mail import (
    contains_secret,
)


@pytest.fixture(scope="package")
def installed_harness(tmp_path_factory):
    with install_on_debian_exim(tmp_path_factory.mktemp("debian")) as harness:
        yield harness


@pytest.fixture
def harness(installed_harness):
    yield installed_harness
    installed_harness.machine.run_shell("rm -rf /home/*/.forward /home/*/Maildir")
    installed_harness.internet.received.clear()
    logs = installed_harness.machine.get_path("/var/log/exim4")
    assert not (logs / "paniclog").exists(), (logs / "paniclog").read_text()
    assert not any(contains_secret(path.read_bytes()) for path in logs.iterdir())
