"""The routes that stream ciphertext: a gateway's parts, and a recipient's download."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from http import HTTPStatus
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Path, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from twinseal.directory.links import CONTENT_PATH, PART_BYTES, PARTS_PATH
from twinseal.mail.outer import FILENAME
from twinseal_keyserver.errors import GoneError, RequestError, UnavailableError
from twinseal_keyserver.links.metrics import TRANSFERRED_BYTES
from twinseal_keyserver.links.store import Download, LinkStore
from twinseal_keyserver.links.uploads import Uploads
from twinseal_keyserver.server import KeyServer

log = logging.getLogger("twinseal.keyserver")
_MAX_BUFFERED_PARTS = 4
_MAX_PART_INDEX = 2**17
# Separate limits, so that a stalled store or a flood of downloads cannot starve other routes.
_DATABASE_THREADS = 4
_STORAGE_THREADS = 32
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_HEADERS = {
    "Accept-Ranges": "bytes",
    "Cache-Control": "no-store, no-transform",
    "Content-Disposition": f'attachment; filename="{FILENAME}"',
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


def parse_range(field: str, size: int) -> range | None:
    """The offsets that a Range `field` selects, or None to ignore it (RFC 9110 section 14.2)."""
    if not (match := _RANGE.fullmatch(field)) or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


class _Transfers:
    def __init__(self, store: LinkStore) -> None:
        self.store = store
        self._database_limiter = CapacityLimiter(_DATABASE_THREADS)
        self._storage_limiter = CapacityLimiter(_STORAGE_THREADS)

    async def query_database[Result](self, function: Callable[[str], Result], key: str) -> Result:
        return await to_thread.run_sync(function, key, limiter=self._database_limiter)

    async def read_blocks(self, link_id: str, offsets: range) -> AsyncIterator[bytes]:
        """The link is checked again for each part, so that a withdrawal stops a download."""
        offset = offsets.start
        while offset < offsets.stop:
            download = await self.query_database(self.store.get_download, link_id)
            index, start = divmod(offset, PART_BYTES)
            end = min((index + 1) * PART_BYTES, offsets.stop)
            blocks = self.store.storage.read_part(
                download.blob_id, index, start, start + end - offset
            )
            with closing(blocks):
                while offset < end:
                    block = await to_thread.run_sync(
                        next, blocks, b"", limiter=self._storage_limiter
                    )
                    if not block:
                        raise UnavailableError(f"part {index} of {download.blob_id} is truncated")
                    offset += len(block)
                    yield block


class _DownloadResponse(Response):
    """Records the fetch only if the client is still connected when the last byte is sent."""

    def __init__(
        self, transfers: _Transfers, link_id: str, download: Download, offsets: range | None
    ) -> None:
        self._transfers, self._link_id, self._download = transfers, link_id, download
        self._offsets = offsets or range(download.size)
        headers = _HEADERS | {"Content-Length": str(len(self._offsets))}
        headers["ETag"] = _get_entity_tag(download)
        headers["Twinseal-Message-ID"] = download.message_id  # the notice's, to thread a reply
        if offsets:
            headers["Content-Range"] = f"bytes {offsets.start}-{offsets.stop - 1}/{download.size}"
        status = HTTPStatus.PARTIAL_CONTENT if offsets else HTTPStatus.OK
        super().__init__(None, status, headers, "application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "HEAD":
            return await super().__call__(scope, receive, send)
        disconnect = asyncio.create_task(_wait_for_disconnect(receive))
        transfers, sent_bytes = self._transfers, 0
        try:
            async for block in transfers.read_blocks(self._link_id, self._offsets):
                if not sent_bytes:
                    start = {"status": self.status_code, "headers": self.raw_headers}
                    await send({"type": "http.response.start", **start})
                await send({"type": "http.response.body", "body": block, "more_body": True})
                sent_bytes += len(block)
                if disconnect.done():
                    return None
        except RequestError as error:
            if not isinstance(error, GoneError):
                log.warning("a download failed: %s", error)
            if sent_bytes:
                return None  # the connection closes short of Content-Length
            if isinstance(error, GoneError):
                raise
            raise UnavailableError("the link store is unavailable; retry later") from None
        finally:
            disconnect.cancel()
            TRANSFERRED_BYTES.labels("download").inc(sent_bytes)
        if self._offsets.stop == self._download.size:
            await transfers.query_database(transfers.store.record_fetch, self._download.reference)
        return await send({"type": "http.response.body"})


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _get_entity_tag(download: Download) -> str:
    """Browsers resume a download only if it has a strong validator. A blob never changes."""
    return f'"{download.size}"'


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    transfers, uploads = _Transfers(server.links), Uploads(server.links)
    part_semaphore = asyncio.Semaphore(_MAX_BUFFERED_PARTS)

    @router.put(PARTS_PATH + "{index}", status_code=204)
    async def upload_part(
        index: Annotated[int, Path(ge=0, le=_MAX_PART_INDEX)], request: Request
    ) -> None:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        upload = await transfers.query_database(uploads.get_upload, token)
        async with part_semaphore:
            data = bytearray()
            try:
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > PART_BYTES:
                        raise HTTPException(413, f"a part is at most {PART_BYTES} bytes")
            except ClientDisconnect:
                return
            await to_thread.run_sync(uploads.write_part, upload, index, data)
        TRANSFERRED_BYTES.labels("upload").inc(len(data))

    @router.api_route(CONTENT_PATH + "{link_id}", methods=["GET", "HEAD"])
    async def download_container(link_id: str, request: Request) -> Response:
        download = await transfers.query_database(server.links.get_download, link_id)
        offsets = parse_range(request.headers.get("range", ""), download.size)
        if request.headers.get("if-range") not in (None, _get_entity_tag(download)):
            offsets = None
        if offsets is not None and not offsets:
            headers = {"Content-Range": f"bytes */{download.size}"}
            raise HTTPException(416, "the range starts past the end", headers)
        return _DownloadResponse(transfers, link_id, download, offsets)

    return router
