"""A gateway's access code ends when someone who was mailed it no longer gets that mail."""

import itertools
import secrets

import pytest

from support.keyserver import run_key_server
from support.programs import run_twinseal
from twinseal.accounts.admin import AccountAdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.codes import AccessCodeClient, CodeRecord
from twinseal.directory.settings import AdminSettings
from twinseal.keys.files import load_keyring

ERIN = "erin@c.test"
HEADER = "ID,Email,Type,Aliases,Members,Enabled,Send As\n"
ROWS = """\
1#,ann#@a.test,user,a#@a.test,,yes,bob#@a.test
2#,bob#@a.test,user,b#@a.test,,yes,
3#,help#@a.test,shared,h#@a.test,ann#@a.test;bob#@a.test,,
4#,staff#@a.test,group,,help#@a.test,,
5#,sales#@a.test,shared,,ann#@a.test,,
"""
SENDERS = ("ann", "a", "bob", "b", "help", "h", "staff", "sales", "desk", "other")
SHARED_WITH_BOB = {"help", "h", "staff"}
_numbers = itertools.count()


class Company:
    """The accounts in `ROWS`, with a number in place of "#". Each sender has an active code."""

    def __init__(self, server):
        self._directory, self._number = server.site_directory, str(next(_numbers))
        self._accounts = AccountAdminClient(AdminSettings.load(self._directory / "admin.toml"))
        self.import_rows(ROWS)
        aliases = "desk#: team#\nteam#: bob#, desk#\nno@address@: bob#\n".replace("#", self._number)
        (self._directory / "aliases").write_text(aliases)
        key = load_keyring(self._directory / "gateway.key").current
        self._clients = {
            name: AccessCodeClient(DirectoryClient(server.pin), key, f"{name}{self._number}@a.test")
            for name in SENDERS
        }
        for client in self._clients.values():
            client.offer_records([CodeRecord(ERIN, secrets.token_hex(32), "AAAA")], [""])

    def import_rows(self, rows, **options):
        self._accounts.import_csv(HEADER + rows.replace("#", self._number), add=True, **options)

    def run_command(self, line):
        arguments = line.replace("#", self._number).split()
        return run_twinseal(*arguments, cwd=self._directory).stdout.decode()

    def list_cancelled_senders(self):
        return {
            name for name, each in self._clients.items() if not each.fetch_current_records([ERIN])
        }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_key_server(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture
def company(server):
    return Company(server)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("keys code reset bob#@a.test", {"bob", "b"}),
        (f"keys code reset bob#@a.test {ERIN}", {"bob"}),
        ("keys lost b#@a.test", {"bob", "b", *SHARED_WITH_BOB}),
        ("users offboard bob#@a.test", {"bob", "b", "desk", *SHARED_WITH_BOB}),
    ],
)
def test_command_cancels_the_codes_that_the_user_knows(company, line, expected):
    output = company.run_command(line).lower()
    assert company.list_cancelled_senders() == expected
    assert f"{len(expected)} cancelled" in output or f"cancelled {len(expected)}." in output


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(";bob#@a.test", "", SHARED_WITH_BOB, id="delegate removed"),
        pytest.param("b#@a.test,,yes", "b#@a.test,,no", SHARED_WITH_BOB, id="delegate disabled"),
        pytest.param("user,b#@a.test", "user,", {"b"}, id="alias removed"),
        pytest.param("shared,,ann#", "shared,,bob#@a.test;ann#", set(), id="delegate added"),
        pytest.param("yes,bob#@a.test", "yes,", set(), id="send-as right removed"),
        pytest.param("bob#@a.test,user,", "rob#@a.test,user,bob#@a.test;", set(), id="renamed"),
    ],
)
def test_import_cancels_the_codes_of_a_former_holder(company, old, new, expected):
    assert ROWS.count(old) == 1
    company.import_rows(ROWS.replace(old, new), dry_run=True)
    assert company.list_cancelled_senders() == set()
    company.import_rows(ROWS.replace(old, new))
    assert company.list_cancelled_senders() == expected
