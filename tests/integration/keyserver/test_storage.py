import gzip
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from support.keyserver import expect_refusal, make_fast_key, run_key_server
from support.programs import run_expecting_error, run_twinseal
from support.sandbox import wait_until
from twinseal.directory.admin import AdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient
from twinseal.directory.settings import AdminSettings
from twinseal.errors import LookupFailedError
from twinseal_keyserver.server import create_directory
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import metadata
from twinseal_sandbox.account import chown_to_server_account, get_server_account
from twinseal_sandbox.programs import allocate_endpoint


def test_migrations_match_the_declared_schema(server):
    with Database(
        KeyServerSettings.load(server.config).database_url
    ).begin_snapshot() as connection:
        # Tracking has migrations of its own.
        options = {"include_name": lambda name, *_: "tracking_" not in (name or "")}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []


def test_new_sqlite_file_has_the_configured_name_and_its_directorys_owner(server, tmp_path):
    """Root restores a backup, and the server's account must be able to open it."""
    directory = tmp_path / "50%25 of it?"
    directory.mkdir()
    chown_to_server_account(directory)
    settings = KeyServerSettings.load(server.config)
    moved = settings.model_copy(update={"database": None, "sqlite_file": directory / "keys.db"})
    create_directory(moved).database.engine.dispose()
    file_status = (directory / "keys.db").stat()
    assert (file_status.st_uid, file_status.st_mode & 0o777) == (get_server_account()[0], 0o600)
    assert file_status.st_size


def test_acknowledged_writes_survive_sigkill(server):
    acknowledged = []

    def import_keys_until_failure():
        with suppress(LookupFailedError):
            while True:
                key = make_fast_key(f"killed{len(acknowledged)}@a.test").public
                acknowledged.extend(server.admin.import_keys([key]))

    with ThreadPoolExecutor(1) as executor:
        executor.submit(import_keys_until_failure)
        try:
            wait_until(lambda: len(acknowledged) > 30)
        finally:
            server.daemon.stop(signal.SIGKILL)
    server.daemon.start()
    assert set(acknowledged) <= {
        record["fingerprint"] for record in server.admin.list_key_records()
    }
    audited = " ".join(entry["detail"] for entry in server.admin.list_audit_entries())
    assert all(fingerprint in audited for fingerprint in acknowledged)


def test_database_moves_to_postgresql_and_two_nodes_stay_consistent(dedicated_server, postgres):
    key = dedicated_server.enrol_new_key()
    before = dedicated_server.dump_state()
    dedicated_server.daemon.stop()
    dedicated_server.update_settings(database=postgres.create_database())
    endpoint, config = allocate_endpoint(), dedicated_server.site_directory / "second.toml"
    text = dedicated_server.config.read_text().replace(
        str(dedicated_server.site.keyserver), str(endpoint)
    )
    config.write_text(text.replace("\nmetrics", "\n# metrics"))
    second = dedicated_server.create_daemon(config, endpoint)
    dedicated_server.daemon.start()
    second.start()
    try:
        assert dedicated_server.dump_state() == before
        assert not (dedicated_server.site_directory / "keyserver.db").exists()
        nodes = [
            dedicated_server.create_client(),
            DirectoryClient(replace(dedicated_server.pin, url=f"https://{endpoint}")),
        ]
        unenrolled_key = make_fast_key(dedicated_server.create_mailbox())
        assert KeyOwnerClient(nodes[1], unenrolled_key).confirm_enrolment(
            dedicated_server.request_enrolment_code(unenrolled_key)
        )

        dedicated_server.admin.post_update("directory/rotations")
        successors = [make_fast_key(key.public.name).public for _ in nodes]
        with ThreadPoolExecutor(2) as executor:
            futures = [
                executor.submit(KeyOwnerClient(n, key).rotate_key, s)
                for n, s in zip(nodes, successors, strict=True)
            ]
        (winner,) = (s for s, each in zip(successors, futures, strict=True) if not each.exception())
        assert [node.look_up_addresses([winner.name])[winner.name].key for node in nodes] == [
            winner
        ] * 2
        assert nodes[0].cached_document.key == nodes[1].cached_document.key

        postgres.daemon.stop(signal.SIGINT)
        try:
            with expect_refusal("database unavailable"):
                dedicated_server.create_client().refresh_document()
        finally:
            postgres.daemon.start()
            wait_until(postgres.is_up)
        assert dedicated_server.look_up_address(winner.name).key == winner
    finally:
        second.stop()


def test_backup_restores_all_state_on_a_new_server(server, postgres, tmp_path, request):
    """Restores to the other backend, so that each is tested as both source and target."""
    key, revoked = server.enrol_new_key(), server.enrol_new_key()
    server.create_owner(revoked).revoke_key("compromised")
    file, passphrase_file = tmp_path / "backup", tmp_path / "phrase"
    passphrase_file.write_text("a long passphrase\n")
    run_twinseal(
        "keyserver", "-c", server.config, "backup", file, "--passphrase-file", passphrase_file
    )
    assert b'\\"d\\"' not in gzip.decompress(file.read_bytes())
    assert file.stat().st_mode & 0o777 == 0o600

    with run_key_server(tmp_path / "new") as new:
        restore = ("keyserver", "-c", new.config, "restore", "--passphrase-file", passphrase_file)
        assert "not empty" in run_expecting_error(*restore, file)
        new.daemon.stop()
        for path in new.site_directory.glob("keyserver.db*"):
            path.unlink()
        if request.node.callspec.params["server"] == "sqlite":
            new.update_settings(database=postgres.create_database())
        assert "is empty" in run_expecting_error("keyserver", "-c", new.config)
        (tmp_path / "cut").write_bytes(file.read_bytes()[:-4])
        assert "damaged" in run_expecting_error(*restore, tmp_path / "cut")
        run_twinseal(*restore, file)
        new.daemon.start()

        admin_file = new.site_directory / "admin.toml"
        admin_file.write_text(
            admin_file.read_text().replace(new.pin.fingerprint, server.pin.fingerprint)
        )
        new.admin = AdminClient(AdminSettings.load(admin_file))
        new.pin = new.admin.pin
        assert [sorted(map(str, part)) for part in new.dump_state()] == [
            sorted(map(str, p)) for p in server.dump_state()
        ]
        assert new.look_up_address(key.public.name).key == key.public
        assert new.look_up_address(revoked.public.name).withdrawn == "compromised"
        assert new.create_client().refresh_document().certifies_key(new.enrol_new_key().public)
