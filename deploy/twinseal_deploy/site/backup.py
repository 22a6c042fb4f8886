"""Encrypted backup of a site's configuration, secrets, key server database and link store.

Line 1 names the format. Line 2 holds a random key, encrypted like a key file. The rest is a tar
archive, encrypted with Cobblestone-256 under that key. Mail, queues, logs and caches are excluded.
"""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from twinseal.errors import BadKeyError
from twinseal.io.output import open_atomic_file
from twinseal.io.streams import read_blocks
from twinseal.keys.locking import decrypt_key_file, encrypt_key_file
from twinseal_deploy.site.files import copy_ownership
from twinseal_deploy.site.init import populate_directory
from twinseal_deploy.site.roles import SETTINGS, WORKING_DIRECTORIES, list_role_files
from twinseal_keyserver.links.backup import read_stored_parts, restore_stored_parts
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage import backup as database
from twinseal_keyserver.storage.backup import BackupError

_FORMAT = "twinseal-site-backup-v1"
_FIRST_LINE = _FORMAT.encode() + b"\n"
_SITE, _EXTERNAL, _DATABASE, _STORED_PARTS = "site", "elsewhere", "database", "links"
_LINK_HEADER, _DIRECTORY_HEADER = "TWINSEAL.link", "TWINSEAL.folder"


class _EncryptingWriter(io.RawIOBase):
    def __init__(self, target: IO[bytes], key: bytes) -> None:
        self._target, self.cipher = target, Cobblestone256Encryptor(key, _FIRST_LINE)

    def write(self, data: Any) -> int:
        self._target.write(self.cipher.update(data))
        return len(data)


def create_backup(directory: Path, path: Path, passphrase: str, *, with_links: bool = True) -> int:
    """Back up `directory` to `path` and return the file count. The services may be running."""
    key, config = os.urandom(32), directory / "keyserver.toml"
    server = KeyServerSettings.load(config) if config.exists() else None
    with (
        open_atomic_file(path, replace=False, durable=True) as file,
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".twinseal-") as temporary_directory,
    ):
        # Dump the database first: a rotation writes the key file before the database, so the backup
        # has the file for every key in the dump.
        members = {}
        if server:
            database.back_up_database(
                server, dump := Path(temporary_directory, _DATABASE), passphrase
            )
            members[_DATABASE] = dump
        for each in _list_site_paths(directory):
            is_data = server and _is_server_data(server, each)
            if not (is_data or each.is_relative_to(Path(temporary_directory).resolve())):
                is_inside = each.is_relative_to(directory)
                top, root = (_SITE, directory) if is_inside else (_EXTERNAL, Path("/"))
                members[f"{top}/{each.relative_to(root)}"] = each
        file.write(_FIRST_LINE + encrypt_key_file(_FORMAT, key.hex(), passphrase).encode() + b"\n")
        stream = _EncryptingWriter(file, key)
        pax_headers = {_DIRECTORY_HEADER: str(directory)}
        with tarfile.open(
            fileobj=stream, mode="w|", dereference=True, pax_headers=pax_headers
        ) as tar:
            for name, each in members.items():
                _add_member(tar, name, each)
            # After the dump, so that these include the ciphertext of every link in it.
            for name, data in (
                read_stored_parts(server) if server and server.links and with_links else ()
            ):
                member = tarfile.TarInfo(f"{_STORED_PARTS}/{name}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        file.write(stream.cipher.finalize())
    return sum(each.is_file() for each in members.values())


def restore_backup(
    path: Path,
    directory: Path,
    ask_passphrase: Callable[[], str],
    *,
    keep_database: bool = False,
    into_sqlite: bool = False,
) -> Path:
    """Restore `path` into `directory`, or roll back. Return the original site directory."""
    with populate_directory(directory), tempfile.TemporaryFile(dir=directory) as plaintext:
        _decrypt_archive(path, plaintext, ask_passphrase)
        with tarfile.open(fileobj=plaintext) as tar:
            for member in tar:
                top, _, name = member.name.partition("/")
                if top in (_SITE, _EXTERNAL):
                    _extract_member(tar, member, (directory if top == _SITE else Path("/")) / name)
            if _DATABASE in tar.getnames():
                settings = KeyServerSettings.load(directory / "keyserver.toml")
                if not (keep_database and settings.database):
                    settings = settings.model_copy(update={"database": None} if into_sqlite else {})
                    _restore_database(tar, directory, settings, ask_passphrase)
                _restore_link_store(tar, settings)
            return Path(tar.pax_headers[_DIRECTORY_HEADER])


def _is_server_data(server: KeyServerSettings, path: Path) -> bool:
    """These change during the backup, so they are read through the key server's own code."""
    store_directory = server.links and server.links.directory
    is_stored_part = bool(store_directory and store_directory in path.parents)
    return is_stored_part or str(path).startswith(str(server.sqlite_file))


def _list_site_paths(directory: Path) -> Iterator[Path]:
    roles = [role for role in SETTINGS if (directory / f"{role}.toml").exists()]
    if not roles:
        raise BackupError(
            f"{directory} has no gateway.toml or keyserver.toml; name the site directory"
        )
    configured_paths = (
        Path(os.path.normpath(each)) for role in roles for each in list_role_files(role, directory)
    )
    yield directory
    for top in [
        *sorted(directory.iterdir()),
        *(e for e in configured_paths if not e.is_relative_to(directory)),
    ]:
        is_working = top.parent == directory and top.name in WORKING_DIRECTORIES
        for each in [top, *(sorted(top.rglob("*")) if top.is_dir() and not is_working else [])]:
            if each.is_dir() or (each.is_file() and not _is_backup(each)):
                yield each


def _is_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) == _FIRST_LINE


def _add_member(tar: tarfile.TarFile, name: str, path: Path) -> None:
    if path.is_dir():
        tar.add(path, name, recursive=False)
        return
    with path.open("rb") as file:
        member = tar.gettarinfo(arcname=name, fileobj=file)
        if path.is_symlink():
            member.pax_headers = {_LINK_HEADER: os.readlink(path)}
        tar.addfile(member, file)


def _decrypt_archive(path: Path, plaintext: IO[bytes], ask_passphrase: Callable[[], str]) -> None:
    with path.open("rb") as file:
        if file.readline(100) != _FIRST_LINE:
            raise BackupError(f"{path} is not a file that `twinseal backup` wrote")
        try:
            key = decrypt_key_file(_FORMAT, file.readline(4096).decode().strip(), ask_passphrase())
            cipher = Cobblestone256Decryptor(bytes.fromhex(key), _FIRST_LINE)
            plaintext.writelines(map(cipher.update, read_blocks(file)))
            plaintext.write(cipher.finalize())
        except BadKeyError:
            raise BackupError(f"wrong passphrase, or {path} is damaged; try again") from None
        except InvalidTag, ValueError:
            raise BackupError(f"{path} is damaged or cut short; nothing was restored") from None
    plaintext.seek(0)


def _extract_member(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    link, source = member.pax_headers.get(_LINK_HEADER), tar.extractfile(member)
    if source is None:
        if path.exists() and member.name.startswith(_EXTERNAL):
            return
        path.mkdir(exist_ok=True)
    elif path.exists():  # only outside the site directory
        if path.read_bytes() != source.read():
            raise BackupError(
                f"{path} differs from the backup's, and is never overwritten; move it"
            )
        return
    elif link and os.path.isabs(link) and os.path.exists(link):
        path.symlink_to(link)  # such as a certificate that another program renews
        return
    else:
        with open_atomic_file(path, replace=False, durable=True) as file:
            shutil.copyfileobj(source, file)
    with suppress(PermissionError):
        path.chmod(member.mode & 0o777)
    with suppress(LookupError, PermissionError, ValueError):
        shutil.chown(path, member.uname, member.gname)


def _restore_database(
    tar: tarfile.TarFile,
    directory: Path,
    settings: KeyServerSettings,
    ask_passphrase: Callable[[], str],
) -> None:
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        _extract_member(tar, tar.getmember(_DATABASE), dump := Path(temporary_directory, _DATABASE))
        try:
            database.restore_database(settings, dump, ask_passphrase)
        except BackupError as error:
            raise BackupError(f"{error}. If PostgreSQL has survived, add --keep-database") from None
    for path in settings.sqlite_file.parent.glob(settings.sqlite_file.name + "*"):
        copy_ownership(path, (directory / "keyserver.toml").stat())


def _restore_link_store(tar: tarfile.TarFile, settings: KeyServerSettings) -> None:
    members = {each.name: each for each in tar if each.name.startswith(f"{_STORED_PARTS}/")}
    if not (members and settings.links):
        return

    def read_part(name: str) -> bytes | None:
        member = members.get(f"{_STORED_PARTS}/{name}")
        source = member and tar.extractfile(member)
        return source.read() if source else None

    restore_stored_parts(settings, read_part)
    if (store_directory := settings.links.directory) and store_directory.exists():
        # The key server's account owns the directory of its database.
        reference = settings.sqlite_file.parent.stat()
        for path in (store_directory, *store_directory.rglob("*")):
            copy_ownership(path, reference)
