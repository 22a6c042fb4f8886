"""Reading a log from a position, which the key server stores together with the events."""

import gzip
import hashlib
import json
import subprocess
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, Protocol, cast

from twinseal import limits

_CHUNK_LINES = 2000
_MAX_LINE_BYTES = 64 * limits.KIB


class LogChunk(NamedTuple):
    lines: list[str]
    position: str
    has_more: bool = False
    is_discontinuous: bool = False  # lines between the previous position and these are gone


class LogSource(Protocol):
    def read_chunk(self, position: str, since: float) -> LogChunk:
        """The lines after `position`. If that is "", they need not start before `since`."""


class LogFile:
    """A position is the digest of a file's first line and an offset, so it survives rotation."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read_chunk(self, position: str, since: float) -> LogChunk:
        digest, _, offset = position.partition(":")
        current_digest = _digest_first_line(self._path)
        if digest and digest == current_digest:
            return _read_lines(self._path, digest, int(offset))
        files = self._list_files(since)
        if digest in files:
            chunk = _read_lines(files[digest], digest, int(offset))
            later_digests = list(files)[list(files).index(digest) + 1 :]
            if chunk.lines or not later_digests:
                return chunk._replace(has_more=chunk.has_more or bool(later_digests))
            return LogChunk([], f"{later_digests[0]}:0", has_more=True)
        if not files:
            return LogChunk([], position)
        digest, path = next(iter(files.items()))
        chunk = _read_lines(path, digest, 0)
        return chunk._replace(has_more=True, is_discontinuous=bool(position))

    def _list_files(self, since: float) -> dict[str, Path]:
        """The log and its rotated files that were written after `since`, oldest first."""
        prefixes = (f"{self._path.name}.", f"{self._path.name}-")
        times = {
            each: each.stat().st_mtime
            for each in self._path.parent.iterdir()
            if each.name.startswith(prefixes) and each.suffix not in (".xz", ".bz2", ".zst")
        }
        rotated = sorted((each for each in times if times[each] >= since), key=times.__getitem__)
        return {d: path for path in (*rotated, self._path) if (d := _digest_first_line(path))}


def _open_log(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def _digest_first_line(path: Path) -> str:
    """Empty for a file that is missing or has no whole line yet, as just after a rotation."""
    try:
        with _open_log(path) as file:
            return _digest_line(file.readline(_MAX_LINE_BYTES))
    except FileNotFoundError, EOFError:
        return ""


def _digest_line(line: bytes) -> str:
    is_whole = line.endswith(b"\n") or len(line) == _MAX_LINE_BYTES
    return hashlib.sha256(line).hexdigest()[:16] if is_whole else ""


def _read_lines(path: Path, digest: str, offset: int) -> LogChunk:
    with _open_log(path) as file:
        if _digest_line(file.readline(_MAX_LINE_BYTES)) != digest:  # it has just been rotated
            return LogChunk([], f"{digest}:{offset}", has_more=True)
        file.seek(offset)
        lines = [each for each in islice(file, _CHUNK_LINES) if each.endswith(b"\n")]
    texts = [each[:-1][:_MAX_LINE_BYTES].decode(errors="replace") for each in lines]
    return LogChunk(texts, f"{digest}:{offset + sum(map(len, lines))}", len(lines) == _CHUNK_LINES)


class SystemdJournal:
    """The facility `mail`, as lines of syslog. A position is the cursor of the last entry."""

    def __init__(self, *options: str) -> None:
        self._options = options

    def read_chunk(self, position: str, since: float) -> LogChunk:
        is_cursor = position.startswith("s=")
        command = [
            *("journalctl", *self._options, "--quiet", "--facility=mail", "--output=json", "--all"),
            "--output-fields=MESSAGE,SYSLOG_IDENTIFIER",
            f"--cursor={position}" if is_cursor else f"--since=@{since:.0f}",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert process.stdout and process.stderr
            entries = [json.loads(each) for each in islice(process.stdout, _CHUNK_LINES)]
            if has_more := len(entries) == _CHUNK_LINES:
                process.terminate()
            elif (cause := process.stderr.read().decode(errors="replace")) and process.wait():
                raise OSError(f"journalctl failed: {' '.join(cause.split())}")
        if not entries:
            return LogChunk([], position)
        is_continuous = entries[0]["__CURSOR"] == position
        lines = [_format_entry(each) for each in entries[is_continuous:]]
        return LogChunk(lines, entries[-1]["__CURSOR"], has_more, is_cursor and not is_continuous)


def _format_entry(entry: dict[str, str | list[int] | None]) -> str:
    time = datetime.fromtimestamp(int(str(entry["__REALTIME_TIMESTAMP"])) / 1e6, UTC)
    message = entry.get("MESSAGE") or ""
    if not isinstance(message, str):  # journalctl gives the bytes of one that is not UTF-8
        message = bytes(message).decode(errors="replace")
    return f"{time.isoformat()} localhost {entry.get('SYSLOG_IDENTIFIER')}[0]: {message}"
