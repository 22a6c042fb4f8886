import io
import os
import shutil

import pytest

from support.keys import make_key
from support.mail import build_sample_message, seal_bytes
from twinseal.config import ConfigError
from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.opening import open_message
from twinseal_deploy.site.backup import create_backup, restore_backup
from twinseal_deploy.site.init import apply_production_defaults, create_site
from twinseal_deploy.site.model import Site
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.backup import BackupError


def read_site_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and "data" not in path.parts)
    return {p.relative_to(directory): (p.read_bytes(), p.stat().st_mode) for p in files}


@pytest.fixture(scope="module")
def site_backup(tmp_path_factory):
    root = tmp_path_factory.mktemp("backup")
    site = apply_production_defaults(Site(root / "site", "a.test", "mail.a.test"))
    fingerprint = create_site(site, None)
    for name in ("gateway.key", "tls.key"):
        shutil.move(site.directory / name, root / name)
    (site.directory / "tls.key").symlink_to(root / "tls.key")
    config = site.directory / "gateway.toml"
    config.write_text(config.read_text().replace('"gateway.key"', f'"{root}/gateway.key"'))
    expected = read_site_files(site.directory)
    (site.get_maildir("keyserver") / "new" / "mail").write_bytes(build_sample_message())
    create_backup(site.directory, site.directory / "earlier", "passphrase")
    create_backup(site.directory, root / "backup", "passphrase")
    return root, fingerprint, expected


def test_restore_recovers_every_secret_and_old_mail_opens(site_backup):
    root, fingerprint, expected = site_backup
    public = load_public_key(root / "site/gateway.key.pub")
    old_mail = seal_bytes(
        build_sample_message(to="lee@a.test"),
        make_key("fay@c.test"),
        Recipient.of(public, "lee@a.test"),
    )
    assert b"PRIVATE" not in (root / "backup").read_bytes()
    assert (root / "backup").stat().st_mode & 0o777 == 0o600

    restore_backup(root / "backup", root / "linked", lambda: "passphrase")
    assert (root / "linked/tls.key").is_symlink()
    for name in ("gateway.key", "tls.key"):
        (root / name).unlink()
    (root / "new/mail/lee").mkdir(parents=True)
    assert restore_backup(root / "backup", root / "new", lambda: "passphrase") == root / "site"
    assert read_site_files(root / "new") == expected
    server = KeyServer(KeyServerSettings.load(root / "new/keyserver.toml"))
    with server.database.begin_snapshot() as connection:
        assert (
            server.registry.authority.get_keys(connection).current.public.fingerprint == fingerprint
        )
    plain, keys = io.BytesIO(), load_keyring(root / "gateway.key").keys
    open_message(io.BytesIO(old_mail), plain, keys)
    assert plain.getvalue() == build_sample_message(to="lee@a.test")


@pytest.mark.parametrize(
    ("corrupt", "passphrase", "cause"),
    [
        (lambda data: data, "wrong", "wrong passphrase"),
        (lambda data: data[:-1], "passphrase", "cut short"),
        (lambda data: data[:9000] + bytes(16) + data[9016:], "passphrase", "damaged"),
        (lambda data: data[1:], "passphrase", "not a file that"),
    ],
)
def test_restore_of_a_damaged_backup_writes_nothing(
    site_backup, tmp_path, corrupt, passphrase, cause
):
    (tmp_path / "backup").write_bytes(corrupt((site_backup[0] / "backup").read_bytes()))
    with pytest.raises(BackupError, match=cause):
        restore_backup(tmp_path / "backup", tmp_path / "new", lambda: passphrase)
    assert os.listdir(tmp_path) == ["backup"]


def test_restore_refuses_a_non_empty_directory(site_backup, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ConfigError, match="not empty"):
        restore_backup(site_backup[0] / "backup", tmp_path, lambda: "passphrase")
    assert os.listdir(tmp_path) == ["notes"]
