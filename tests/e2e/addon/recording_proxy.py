"""A TLS proxy between Thunderbird and a real server that records all plaintext traffic."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

from twinseal.config import Endpoint

STARTTLS = {
    "imap": ([(b"a STARTTLS\r\n", b"a OK")], b"* OK ready\r\n"),
    "smtp": ([(b"EHLO tap\r\n", b"250 "), (b"STARTTLS\r\n", b"220 ")], b"220 ready\r\n"),
}


class RecordingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, protocol, upstream, site, ca):
        super().__init__(("127.0.0.1", 0), None)
        self.endpoint = Endpoint(*self.server_address)
        self.streams = []
        self.data_reply = None  # if set, the proxy's own reply to DATA
        self._protocol, self._upstream = protocol, upstream
        self._client_context = ssl.create_default_context(cafile=ca)
        self._server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._server_context.load_cert_chain(site.directory / "tls.crt", site.directory / "tls.key")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def get_traffic(self):
        return b"".join(bytes(stream) for stream in self.streams)

    def finish_request(self, request, _address):
        with suppress(OSError), self._server_context.wrap_socket(request, True) as client:
            steps, greeting = STARTTLS[self._protocol]
            with self._connect(steps) as upstream:
                client.sendall(greeting)
                self._relay_data(client, upstream)

    def _connect(self, steps):
        plain = socket.create_connection(self._upstream)
        with plain.makefile("rb", buffering=0) as replies:
            replies.readline()
            for command, reply_prefix in steps:
                plain.sendall(command)
                while (line := replies.readline()) and not line.startswith(reply_prefix):
                    pass
        return self._client_context.wrap_socket(plain, server_hostname="localhost")

    def _relay_data(self, client, upstream):
        recorded = {client: bytearray(), upstream: bytearray()}
        self.streams += recorded.values()
        for connection in recorded:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.settimeout(0.05)  # a readable TLS record may carry no application data
        while True:
            for source in select.select([client, upstream], [], [])[0]:
                try:
                    data = source.recv(1 << 20)
                except TimeoutError:
                    continue
                if not data:
                    return
                recorded[source] += data
                is_rejecting = self.data_reply and data == b"DATA\r\n"
                target = client if is_rejecting or source is upstream else upstream
                target.settimeout(None)
                target.sendall(self.data_reply if is_rejecting else data)
                target.settimeout(0.05)
