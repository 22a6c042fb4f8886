"""A key server that trusts the test CA, and gateways that use it."""

import pytest

from support.dkim import create_dkim_harness
from support.keyserver import run_key_server
from support.programs import run_twinseal
from support.smime import get_pki
from twinseal.directory.smime import Role

from .harness import (
    name_numbers,
    store_certificate,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_key_server(tmp_path_factory.mktemp("smime") / "site") as running:
        with (running.site_directory / "gateway.toml").open("a") as config:
            config.write("[smime]\n")
        store_certificate(running, "*", get_pki().root, Role.TRUSTED)
        yield running


@pytest.fixture
def create_harness(server, nameserver, tmp_path_factory):
    def create_gateway_harness(rule=(), **smime):
        return create_dkim_harness(
            tmp_path_factory.mktemp("gateway"),
            nameserver,
            domain_keys=[server.site_directory / "gateway.key"],
            keyserver=server.get_pin_settings(),
            smime=smime,
            rule=list(rule),
        )

    return create_gateway_harness


@pytest.fixture
def run_admin_command(server):
    def run_command(*arguments, run=run_twinseal):
        return run("keys", "smime", *arguments, cwd=server.site_directory)

    return run_command


@pytest.fixture
def user():
    return f"user{next(name_numbers)}@a.test"
