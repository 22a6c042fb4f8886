"""Forwards Exim's prechecks to a gateway, with each body from the spool, in constant memory.

Exim's ${readsocket} can neither stream a file nor verify a certificate. Exim starts this with
${run} when SOCKET does not answer. It needs only the standard library, and no configuration: a
client sends a line each for the data file, the certificate (empty on loopback) and "PORT HOST...",
and then the request of precheck.protocol.

Usage: relay SOCKET   (exit status 1 if a relay is running already)
"""

import fcntl
import os
import random
import select
import socket
import ssl
import sys
import threading
import time
from binascii import b2a_base64
from collections import defaultdict, deque
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path

_RESPONSE_TIMEOUT_SECONDS = 1
_TRANSFER_TIMEOUT_SECONDS = 5
_CHECK_TIMEOUT_SECONDS = 60  # Exim's own timeout is shorter
_MAX_IDLE_SECONDS = 240  # the gateway closes a connection after 300 s
_POLL_SECONDS = 0.5
_MAX_IDLE_CONNECTIONS = 16
_BLOCK_BYTES = 256 * 1024
_REPLY_BLOCK_BYTES = 8 * 1024
_MAX_INLINE_BYTES = 32 * 1024  # such a body is part of the request, which saves a round trip

_idle_connections: defaultdict[tuple[str, str], deque[socket.socket]] = defaultdict(deque)


def _read_reply(connection: socket.socket) -> bytes:
    """One line. The gateway sends nothing more before the next command."""
    line = b""
    while not line.endswith(b"\n"):
        if not (block := connection.recv(_REPLY_BLOCK_BYTES)):
            raise ConnectionResetError
        line += block
    return line


def _connect_gateway(certificate: str, address: str) -> socket.socket:
    port, *hosts = address.split()
    with ExitStack() as stack:
        endpoint = (random.choice(hosts), int(port))
        connection = socket.create_connection(endpoint, _RESPONSE_TIMEOUT_SECONDS)
        stack.enter_context(connection).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _read_reply(connection)
        if certificate:
            connection.sendall(b"STARTTLS\r\n")
            _read_reply(connection)
            context = ssl.create_default_context(cafile=certificate)
            context.check_hostname = False  # all gateways present this pinned certificate
            connection = context.wrap_socket(connection)
        stack.pop_all()
    return connection


def _send_request(gateway: socket.socket, request: bytes, body: BufferedReader) -> bytes:
    gateway.settimeout(_RESPONSE_TIMEOUT_SECONDS)
    body.readline()  # the file's name
    block = body.read(_MAX_INLINE_BYTES + 1)
    inline_body = b2a_base64(block, newline=False) if len(block) <= _MAX_INLINE_BYTES else b""
    gateway.sendall(b"XPRECHECK\r\n%s,%s\r\n" % (request, inline_body))
    if not (reply := _read_reply(gateway)).startswith(b"354"):
        return reply
    gateway.settimeout(_TRANSFER_TIMEOUT_SECONDS)
    while block:
        gateway.sendall(block)
        block = body.read(_BLOCK_BYTES)
    gateway.settimeout(_CHECK_TIMEOUT_SECONDS)
    return _read_reply(gateway)


def _has_event(connection: socket.socket, event_mask: int) -> bool:
    poller = select.poll()
    poller.register(connection, event_mask)
    return bool(poller.poll(0))


def _take_idle_connection(idle: deque[socket.socket]) -> socket.socket | None:
    """Skips those that are readable, which means that the gateway has closed them."""
    with suppress(IndexError):
        while True:
            if not _has_event(connection := idle.pop(), select.POLLIN):
                return connection
            connection.close()
    return None


def _serve_client(exim: socket.socket) -> None:
    """After any failure Exim reads an empty reply, and so delivers the message by LMTP."""
    with suppress(OSError, ValueError), exim, exim.makefile("rb") as reader, ExitStack() as stack:
        data_file, certificate, address, request = os.fsdecode(reader.read()).split("\n")
        if _has_event(exim, select.POLLHUP):  # Exim has timed out, so an approval would be unused
            return
        body = stack.enter_context(open(data_file, "rb"))
        idle = _idle_connections[certificate, address]
        with ExitStack() as unless_reused:
            gateway = _take_idle_connection(idle) or _connect_gateway(certificate, address)
            reply = _send_request(unless_reused.enter_context(gateway), request.encode(), body)
            # A gateway that does not know the command may reply once more.
            if reply.startswith((b"250", b"450")) and len(idle) < _MAX_IDLE_CONNECTIONS:
                unless_reused.pop_all()
                idle.append(gateway)
        exim.sendall(reply)


class _Acceptors:
    """Threads that each wait in accept(), so that a request needs no new thread and no handover."""

    def __init__(self, listener: socket.socket) -> None:
        self.last_request_time = time.monotonic()
        self._listener = listener
        self._spare_threads = threading.Semaphore(0)  # those that wait, less one
        self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve_clients, daemon=True).start()

    def _serve_clients(self) -> None:
        while True:
            try:
                client = self._listener.accept()[0]
            except OSError:  # such as EMFILE
                time.sleep(_POLL_SECONDS)
                continue
            self.last_request_time = time.monotonic()
            if not self._spare_threads.acquire(blocking=False):
                self._start_thread()
            _serve_client(client)
            self._spare_threads.release()


def _serve_until_idle(listener: socket.socket, daemon_pid: int) -> None:
    """Also returns when the process `daemon_pid` exits, or the socket is deleted."""
    acceptors = _Acceptors(listener)
    while _is_running(daemon_pid) and os.path.exists(listener.getsockname()):
        if time.monotonic() - acceptors.last_request_time > _MAX_IDLE_SECONDS:
            return
        time.sleep(_POLL_SECONDS)


def _is_running(pid: int) -> bool:
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def main(socket_name: str) -> None:
    os.closerange(3, 1024)  # inherited from Exim, such as its SMTP connection
    os.umask(0o077)
    daemon_pid = os.getpgid(os.getppid())  # Exim's daemon leads the group of its receivers
    socket_path = Path(socket_name)
    try:
        fcntl.flock(os.open(socket_path.parent, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(1)
    socket_path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_name)
        listener.listen(512)
        if os.fork():
            os._exit(0)
        for descriptor in (1, 2):  # ${run} returns at the end of this output
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        _serve_until_idle(listener, daemon_pid)
        socket_path.unlink(missing_ok=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        print(__doc__)
