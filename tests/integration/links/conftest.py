import itertools

import pytest

from support.gateway import GatewayHarness
from support.keyserver import run_key_server
from support.reader import READER_URL, build_reader

QUOTA_BYTES = 200_000_000


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    build_reader()
    directory = tmp_path_factory.mktemp("links") / "a"
    tables = f'[links]\ndirectory = "data/links"\nquota_bytes = {QUOTA_BYTES}\n'
    with run_key_server(directory, tables=tables, reader_url=READER_URL) as server:
        yield server
        assert "Traceback" not in server.daemon.log.read_text()


@pytest.fixture
def create_gateway(tmp_path):
    """Returns a function that makes a gateway for a key server, with codes for everyone."""
    numbers = itertools.count()

    def create_harness(server, *rules):
        (directory := tmp_path / f"gateway{next(numbers)}").mkdir()
        return GatewayHarness(
            directory,
            rule=[*rules, {"without_key": "code"}],
            domain_keys=[server.site_directory / "gateway.key"],
            keyserver=server.get_pin_settings(),
        )

    return create_harness
