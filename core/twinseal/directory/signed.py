"""Requests whose responses the directory key signs, so authenticity does not depend on TLS."""

import hashlib
import json
from collections.abc import Callable

from twinseal.directory.client import DirectoryClient
from twinseal.directory.statements import generate_nonce
from twinseal.directory.transport import Transport
from twinseal.errors import BadStatementError, LookupFailedError
from twinseal.keys.jose import Json, Statement, StatementType

NONCE_PARAMETER = "signed"


def build_exchange_claims(method: str, target: str, body: bytes, response: str) -> Json:
    """The claims that bind `response` to one request. `target` is its path and query."""
    return {
        "request": hashlib.sha256(f"{method} {target}\n".encode() + body).hexdigest(),
        "response": hashlib.sha256(response.encode()).hexdigest(),
    }


class SignedTransport:
    """Like `Transport`, but raises `LookupFailedError` unless the response is validly signed."""

    def __init__(self, directory: DirectoryClient, transport: Transport | None = None) -> None:
        self._directory = directory
        self._transport = transport or directory.transport

    def get_json(self, path: str) -> Json:
        return self._send_request("GET", path, b"", self._transport.get_json)

    def post_query(self, path: str, body: Json) -> Json:
        return self._send_post(path, body, self._transport.post_query)

    def post_update(self, path: str, body: Json) -> Json:
        return self._send_post(path, body, self._transport.post_update)

    def _send_post(self, path: str, body: Json, send: Callable[[str, Json], Json]) -> Json:
        encoded = json.dumps(body).encode()  # as `Transport` encodes it
        return self._send_request("POST", path, encoded, lambda target: send(target, body))

    def _send_request(
        self, method: str, path: str, body: bytes, send: Callable[[str], Json]
    ) -> Json:
        self._directory.get_document()  # verify the pin before sending anything
        nonce = generate_nonce()
        target = f"{path}{'&' if '?' in path else '?'}{NONCE_PARAMETER}={nonce}"
        reply = send(target)
        if not reply.keys() >= {"answer", "response"}:
            raise LookupFailedError(
                f"the key server at {self._transport.url} did not sign its response;"
                " if it is older than this program, upgrade it"
            )

        def read_response(statement: Statement) -> Json:
            expected = build_exchange_claims(method, target, body, reply["response"])
            if any(statement.claims.get(name) != value for name, value in expected.items()):
                raise BadStatementError("the response was altered, or is to another request")
            return dict(json.loads(reply["response"]))

        return self._directory.verify_response(StatementType.RESPONSE, reply, nonce, read_response)
