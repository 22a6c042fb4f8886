import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.fast_crypto import install_fast_crypto
from support.keys import make_key
from support.programs import skip_or_fail
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.servers.nameserver import NameServer

install_fast_crypto()
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.load_profile("seeded")
SHARE_SERVERS = (
    "console",
    "addon",
    "debian_exim",
    "exim",
    "incoming",
    "keyserver",
    "links",
    "mta",
    "openpgp",
    "postfix",
    "reader",
)
SLOWEST = (
    *("addon", "loadtest", "mta", "exim", "keyserver"),
    *("e2e", "postfix", "debian_exim", "deploy", "reader"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share running servers go to one process, so that those start once.

    The slowest go first, so that the processes end together.
    """
    rank = {directory: index for index, directory in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))
    for item in items:
        directory = item.path.parent.name
        group = directory if directory in SHARE_SERVERS else f"{directory}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(scope="session")
def alice():
    return make_key("alice@a.test")


@pytest.fixture(scope="session")
def bob():
    return make_key("bob@a.test")


@pytest.fixture(scope="session")
def mallory():
    return make_key("mallory@a.test")


@pytest.fixture
def nameserver():
    server = NameServer(allocate_endpoint())
    yield server
    server.stop()


@pytest.fixture(scope="session")
def corpus():
    directory = os.environ.get("TWINSEAL_CORPUS")
    messages = sorted(Path(directory).rglob("*.eml")) if directory else []
    return messages or skip_or_fail("a directory of .eml files in TWINSEAL_CORPUS")
