"""An IMAP client that streams and deletes the load tester's messages and ignores all others."""

import imaplib
import socket
from collections import deque
from collections.abc import Callable, Iterator

from twinseal.io.streams import BLOCK_BYTES
from twinseal_loadtest.load.target import Account, Target
from twinseal_loadtest.load.tracking_id import DOMAIN_MARKER
from twinseal_sandbox.errors import SandboxError

_TIMEOUT_SECONDS = 300
_SEARCH_CRITERIA = (
    f'OR HEADER Message-ID "{DOMAIN_MARKER}"'
    f' (HEADER Content-Type "multipart/report" TEXT "{DOMAIN_MARKER}")'
)


class Mailbox(imaplib.IMAP4):
    def __init__(self, target: Target, account: Account) -> None:
        self._tls, self._has_imaps = target.tls, target.has_imaps
        self._consume: Callable[[Iterator[bytes]], object] | None = None
        login = account.login or account.address
        try:
            super().__init__(*target.imap, timeout=_TIMEOUT_SECONDS)
            if not (target.has_imaps or target.has_plaintext_imap):
                self.starttls(self._tls)
            self.authenticate("PLAIN", lambda _: f"\0{login}\0{account.password}".encode())
            self.select()
        except (OSError, self.error) as error:
            raise SandboxError(f"{login} cannot log in to IMAP at {target.imap}: {error}") from None

    def _create_socket(self, timeout: float | None) -> socket.socket:
        """The hook that `imaplib.IMAP4_SSL` overrides for implicit TLS."""
        connection = socket.create_connection((self.host, self.port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._has_imaps:
            return self._tls.wrap_socket(connection, server_hostname=self.host)
        return connection

    def search_new_uids(self, last_uid: int) -> list[int]:
        """Return test UIDs above `last_uid`. It polls: Dovecot delays IDLE updates by 0.5 s."""
        self.noop()
        if not self.response("EXISTS")[1][0]:
            return []
        uids = map(
            int, self.uid("SEARCH", f"UID {last_uid + 1}:* {_SEARCH_CRITERIA}")[1][0].split()
        )
        return [uid for uid in uids if uid > last_uid]  # n:* matches the last UID (RFC 9051 6.4.9)

    def fetch_message_id_header(self, uid: int) -> bytes:
        reply = self.uid("FETCH", str(uid), "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]")[1]
        return b"".join(part[1] for part in reply if isinstance(part, tuple))

    def stream_message(self, uid: int, consume: Callable[[Iterator[bytes]], object]) -> None:
        self._consume = consume
        try:
            self.uid("FETCH", str(uid), "BODY.PEEK[]")
        finally:
            self._consume = None

    def delete_message(self, uid: int) -> None:
        self.uid("STORE", str(uid), "+FLAGS.SILENT", r"(\Deleted)")
        self.uid("EXPUNGE", str(uid))  # only this UID (RFC 4315 section 2.1)
        for name in ("EXPUNGE", "RECENT", "FETCH"):  # imaplib accumulates untagged responses
            self.response(name)

    def read(self, size: int) -> bytes:
        """Stream each literal to `_consume`; imaplib's `read` would buffer all `size` bytes."""
        if not self._consume:
            return super().read(size)
        blocks = self._read_literal_blocks(size)
        self._consume(blocks)
        deque(blocks, maxlen=0)
        return b""

    def _read_literal_blocks(self, size: int) -> Iterator[bytes]:
        while size:
            if not (block := super().read(min(size, BLOCK_BYTES))):
                raise self.abort("the server closed the connection")
            size -= len(block)
            yield block
