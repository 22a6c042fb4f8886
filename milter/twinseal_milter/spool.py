"""The size-limited, unlinked temporary file that holds an incoming message."""

import logging
import tempfile
from contextlib import suppress
from pathlib import Path

from twinseal import limits
from twinseal_gateway.model import Reply

log = logging.getLogger("twinseal.gateway")
SPOOL_FULL = Reply(452, "4.3.1 The encryption gateway has no room; try again later")
TOO_MANY_RECIPIENTS = Reply(452, "4.5.3 A message is limited to 1,000 recipients")
_MAX_IN_MEMORY_BYTES = 64 * limits.KIB


def build_size_limit_reply(max_bytes: int) -> Reply:
    return Reply(552, f"5.3.4 Not sent: the message is past the limit of {max_bytes:,} bytes")


class MessageSpool:
    """After a failure, further writes are discarded, so the session can still read to the end."""

    def __init__(self, directory: Path | None, max_bytes: int) -> None:
        path = str(directory) if directory else None
        self.file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=path)  # noqa: SIM115
        self.size = 0
        self.failure: Reply | None = None
        self._max_bytes = max_bytes

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self._max_bytes:
            self._set_failure(build_size_limit_reply(self._max_bytes))
        elif not self.failure:
            try:
                self.file.write(data)
                self.file.flush()
            except OSError as error:
                log.warning("cannot write to the spool: %s", error.strerror)
                self._set_failure(SPOOL_FULL)

    def _set_failure(self, reply: Reply) -> None:
        self.failure = reply
        with suppress(OSError):
            self.file.close()
