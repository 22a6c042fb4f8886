import pytest

from support.keyserver import run_key_server
from support.postgres import run_postgres


@pytest.fixture(scope="package")
def postgres():
    with run_postgres() as running:
        yield running


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def server(request, tmp_path_factory):
    """A key server shared by all tests, each of which uses unique addresses."""
    settings = {}
    if request.param == "postgresql":
        settings["database"] = request.getfixturevalue("postgres").create_database()
    with run_key_server(tmp_path_factory.mktemp("keyserver"), **settings) as running:
        yield running
        assert "Traceback" not in running.daemon.log.read_text()


@pytest.fixture
def dedicated_server(tmp_path):
    """A dedicated key server, for a test that changes site-wide state."""
    with run_key_server(tmp_path / "site") as running:
        yield running
