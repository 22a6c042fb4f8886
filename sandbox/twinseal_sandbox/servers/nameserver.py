"""A stub DNS server, so that the sandbox never queries a real one."""

import socketserver
import threading

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from twinseal.config import Endpoint


class NameServer:
    """`records` maps a name and a type to a value. A value of None makes the look-up fail."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.records: dict[tuple[str, str], str | None] = {}
        self.silent_suffixes: set[str] = set()  # queries for these names get no response
        build_response, silent_suffixes = self._build_response, self.silent_suffixes

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                data, socket = self.request
                query = dns.message.from_wire(data)
                if not str(query.question[0].name).rstrip(".").endswith(tuple(silent_suffixes)):
                    socket.sendto(build_response(query).to_wire(), self.client_address)

        self._server = socketserver.UDPServer(endpoint, Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _build_response(self, query: dns.message.Message) -> dns.message.Message:
        response, (question,) = (
            dns.message.make_response(query, recursion_available=True),
            query.question,
        )
        name, record_type = (
            str(question.name).lower().rstrip("."),
            dns.rdatatype.to_text(question.rdtype),
        )
        if value := self.records.get((name, record_type)):
            if record_type == "TXT":
                value = " ".join(
                    f'"{value[offset : offset + 255]}"' for offset in range(0, len(value), 255)
                )
            response.answer.append(dns.rrset.from_text(question.name, 0, "IN", record_type, value))
        elif (name, record_type) in self.records:
            response.set_rcode(dns.rcode.SERVFAIL)
        elif all(known != name for known, _ in list(self.records)):
            response.set_rcode(dns.rcode.NXDOMAIN)
        return response
