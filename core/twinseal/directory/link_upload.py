"""Uploading a container to the key server in parts, each of which is retried on its own."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from http import HTTPStatus

from twinseal.directory.client import DirectoryClient
from twinseal.directory.links import PART_BYTES, PARTS_PATH
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.directory.transport import RefusedError, Transport
from twinseal.errors import LookupFailedError
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import Piece
from twinseal.io.worker_pool import release_worker_slot
from twinseal.keys.secret import SecretKey

RETRY_SECONDS = 30.0  # long enough for a key server to restart
_RETRY_INTERVAL_SECONDS = 0.5
_PART_TIMEOUT_SECONDS = 60
_STALL_SECONDS = 0.5
_CONCURRENT_PARTS = 2  # one is sent while the server syncs the other
_TRANSIENT_STATUSES = (
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


class LinkClient:
    """A gateway's client of the link store. An upload is identified and authorized by its token."""

    def __init__(self, directory: DirectoryClient) -> None:
        self._signed = SignedTransport(directory)
        pin = directory.pin
        self._part_transport = Transport(pin.url, pin.ca, timeout=_PART_TIMEOUT_SECONDS)

    def start_upload(
        self, gateway_key: SecretKey, sender: str, login: str, message_id: str, min_size: int
    ) -> str:
        """Reserve `min_size` bytes of the quota, and return the upload's token."""
        claims = {"sender": sender, "login": login, "message_id": message_id, "size": min_size}
        proof = sign_request(gateway_key, "link-upload", **claims)
        return str(self._signed.post_update("/v1/links/uploads", proof)["token"])

    def upload_container(self, token: str, write_to: Callable[[WriteFunction], None]) -> int:
        """Upload what `write_to` writes, in constant memory, and return its size."""
        pending: deque[Future[None]] = deque()
        part: list[Piece] = []
        size = 0

        def submit_part() -> None:
            if len(pending) == _CONCURRENT_PARTS:
                _wait_for_part(pending.popleft())
            path = f"{PARTS_PATH}{(size - 1) // PART_BYTES}"
            send = partial(self._part_transport.put_pieces, path, part.copy(), token)
            pending.append(executor.submit(_retry_request, send))
            part.clear()

        def write_batch(batch: list[Piece]) -> None:
            nonlocal size
            for block in batch:
                view = memoryview(block)
                while view:
                    part.append(piece := view[: PART_BYTES - size % PART_BYTES])
                    view, size = view[len(piece) :], size + len(piece)
                    if size % PART_BYTES == 0:
                        submit_part()

        with ThreadPoolExecutor(_CONCURRENT_PARTS) as executor:
            write_to(write_batch)
            if part:
                submit_part()
            while pending:
                _wait_for_part(pending.popleft())
        return size

    def create_links(self, token: str, size: int, links: Mapping[str, tuple[str, int]]) -> None:
        """Return once all is durable. `links` maps each link id to its recipient and expiry."""
        entries = [
            {"id": link_id, "recipient": recipient, "expires": expires}
            for link_id, (recipient, expires) in links.items()
        ]
        body = {"token": token, "size": size, "links": entries}
        _retry_request(lambda: self._signed.post_query("/v1/links/commits", body))

    def finish_upload(self, token: str, undelivered_ids: Sequence[str]) -> None:
        """Discard the links whose notices were not sent, and have the sender told of the rest."""
        body = {"token": token, "undelivered": undelivered_ids}
        self._signed.post_query("/v1/links/completions", body)


def _wait_for_part(future: Future[None]) -> None:
    if not wait([future], _STALL_SECONDS).done:
        with release_worker_slot():  # a slow store must not delay other mail
            wait([future])
    future.result()


def _retry_request(send: Callable[[], object]) -> None:
    deadline = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            send()
            return
        except LookupFailedError as error:
            is_final = isinstance(error, RefusedError) and error.status not in _TRANSIENT_STATUSES
            if is_final or time.monotonic() >= deadline:
                raise
        with release_worker_slot():
            time.sleep(_RETRY_INTERVAL_SECONDS)
