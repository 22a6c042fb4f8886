"""Data in r0003/, which the release with that schema wrote, under the current key server.

Each key in its index.json is named for its history. An attacker rotated `stolen` twice and
`recovered` once before they were revoked, and `recovered` was then enrolled afresh. An admin
rotated `gateway` and then revoked it. `rotated` and `leaver` sealed mail before and after the end.
"""

import gzip
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest

from support.keyserver import run_key_server
from support.programs import run_twinseal
from support.sandbox import wait_until
from twinseal.keys.files import load_keyring
from twinseal.opening import open_to_spool

RELEASED_DATA_DIRECTORY = Path(__file__).parent / "r0003"
INDEX = json.loads((RELEASED_DATA_DIRECTORY / "index.json").read_text())
EXPECTED_STATUSES = {
    "current": {"reader", "rotated-next", "recovered-afresh", "gateway-next"},
    "retired": {"rotated", "leaver"},
    "compromised": {"stolen", "thief-1", "thief-2", "recovered", "recovered-thief", "gateway"},
}


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", ["database", "backup"])
def test_released_data_is_upgraded(tmp_path, request, source, database):
    with run_key_server(tmp_path / "site") as server:
        server.daemon.stop()
        server.site.add_user("rotated")
        for path in server.site_directory.glob("keyserver.db*"):
            path.unlink()
        (server.site_directory / "directory.secret").write_text(INDEX["directory_secret"])
        if database == "postgresql":
            server.update_settings(database=request.getfixturevalue("postgres").create_database())
        if source == "backup":
            run_twinseal(
                "keyserver", "-c", server.config, "restore", RELEASED_DATA_DIRECTORY / "keys.backup"
            )
        else:
            content = gzip.decompress((RELEASED_DATA_DIRECTORY / "keyserver.db.gz").read_bytes())
            (server.site_directory / "keyserver.db").write_bytes(content)
        server.daemon.start()
        server.pin = replace(server.pin, fingerprint=INDEX["directory"])

        directory, statuses = server.create_client(), {}
        for label, fingerprint in INDEX["fingerprints"].items():
            statuses.setdefault(directory.look_up_signer(fingerprint, "a.test").status, set()).add(
                label
            )
        assert statuses == EXPECTED_STATUSES
        assert server.look_up_address("stolen@a.test").withdrawn == "compromised"

        keys = load_keyring(RELEASED_DATA_DIRECTORY / "reader.key").keys
        verified = {
            path.stem
            for path in RELEASED_DATA_DIRECTORY.glob("*.eml")
            if open_to_spool(
                [path.read_bytes()], io.BytesIO(), keys, directory.get_trust_status
            ).verdict.verified
        }
        assert verified == {"rotated-dated", "rotated-undated", "leaver-dated", "leaver-undated"}
        assert len(wait_until(lambda: server.list_messages("rotated@a.test"))) == 1
