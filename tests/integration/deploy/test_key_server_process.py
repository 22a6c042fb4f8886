import os
import signal
import sqlite3
import ssl
from contextlib import closing

import pytest

from support.keyserver import make_fast_key, run_key_server
from support.metrics import scrape_metrics, sum_samples
from support.programs import run_twinseal
from support.sandbox import wait_until
from twinseal_deploy.tls.certificates import make_authority, make_server_certificate


@pytest.mark.parametrize("workers", [1, 2])
def test_key_server_shares_its_database_and_reloads_its_certificate_on_sighup(tmp_path, workers):
    with run_key_server(tmp_path / "site") as server:
        server.daemon.stop()
        server.config.write_text(
            server.config.read_text().replace("workers = 1", f"workers = {workers}")
        )
        server.daemon.start()
        # If the server had lost its lock, the first reader to close would delete its journal.
        for number in range(3):
            key = make_fast_key(f"user{number}@a.test").public
            list(server.admin.import_keys([key]))
            assert server.look_up_address(key.name).key == key
            with closing(sqlite3.connect(server.site_directory / "keyserver.db")) as database:
                assert (key.name,) in database.execute("SELECT name FROM keys").fetchall()
        wait_until(lambda: server.daemon.log.read_text().count('"ready"') == 2)
        assert (
            sum_samples(scrape_metrics(server.site.keyserver_metrics), "twinseal_answers_total")
            == 3
        )

        def get_served_certificates():
            return {ssl.get_server_certificate(server.site.keyserver) for _ in range(6)}

        old, new = (
            get_served_certificates(),
            make_server_certificate(make_authority(["a.test"]), "localhost"),
        )
        (server.site_directory / "tls.crt").write_text(new.certificate_pem)
        os.kill(server.daemon.pid, signal.SIGHUP)
        wait_until(lambda: "kept the old" in server.daemon.log.read_text())
        assert get_served_certificates() == old
        (server.site_directory / "tls.key").write_text(new.key_pem)
        os.kill(server.daemon.pid, signal.SIGHUP)
        wait_until(lambda: "reloaded" in server.daemon.log.read_text())
        assert get_served_certificates() == {new.certificate_pem}


def test_key_server_does_not_start_with_another_sites_directory_secret(tmp_path):
    with run_key_server(tmp_path / "site") as server:
        server.daemon.stop()
        (server.site_directory / "directory.secret").write_text("another secret, as long as one\n")
        error = run_twinseal("keyserver", "-c", server.config, expect=1, timeout=60).stderr
    assert "directory_secret_file does not unlock this database" in error
