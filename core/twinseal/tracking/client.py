"""Sending reports to the key server, for a gateway or a mail server's tracker."""

import json
from http import HTTPStatus
from importlib.metadata import version

from twinseal.directory.pin import Pin
from twinseal.directory.transport import RefusedError, Transport
from twinseal.errors import LookupFailedError
from twinseal.keys.jose import Json
from twinseal.tracking.events import REPORT_PATH


class InvalidReportError(LookupFailedError):
    """The key server will never accept this report, so it must not be sent again."""


class ReportClient(Transport):
    def __init__(self, pin: Pin, identity: Json, token: str = "") -> None:
        """Each report has the members of `identity`."""
        super().__init__(pin.url, pin.ca, token, timeout=30)
        self._identity = identity | {"version": version("twinseal")}

    def send_report(self, **members: object) -> Json:
        """It bypasses `RemoteCalls`, where a stalled report would count against mail's look-ups."""
        body = json.dumps(self._identity | members).encode()
        try:
            return self._send_request("POST", REPORT_PATH, body, self._headers, is_idempotent=True)
        except RefusedError as error:
            if error.status in (HTTPStatus.UNPROCESSABLE_CONTENT, HTTPStatus.CONTENT_TOO_LARGE):
                raise InvalidReportError(str(error)) from None
            raise
