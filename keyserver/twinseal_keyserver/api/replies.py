"""Routes for replies from the browser reader. A code's token is the only login."""

import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import IO, Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from twinseal import limits
from twinseal.address import strip_subaddress
from twinseal.directory.replies import (
    GRANT_ACTION,
    GRANT_BATCH_SIZE,
    HOLDERS_ACTION,
    MAX_REPLY_RECIPIENTS,
    REPLY_MESSAGE_ID,
    RESEAL_ACTION,
)
from twinseal.keys.jose import Json, Statement, StatementType
from twinseal.keys.public import PublicKey
from twinseal_keyserver.api.authentication import get_client_host
from twinseal_keyserver.api.schemas import Address, Body, Fingerprint, KeyText, Proof
from twinseal_keyserver.api.signing import create_signing_route
from twinseal_keyserver.auth.proofs import check_sender_domain
from twinseal_keyserver.errors import InvalidRequestError, RateLimitError, UnavailableError
from twinseal_keyserver.metrics import get_reply_counter
from twinseal_keyserver.replies.service import ReplyService
from twinseal_keyserver.replies.submission import ReplyRefusedError, ReplyTooLargeError
from twinseal_keyserver.server import KeyServer

_MAX_ENVELOPE_BYTES = 64 * limits.KIB
_MAX_REFERENCES = 30
_MAX_UPLOADS_PER_CODE = 2  # in each worker, which bounds the spool files of one code

_Addresses = Annotated[list[Address], Field(max_length=MAX_REPLY_RECIPIENTS)]
_MessageId = Annotated[str, Field(pattern="^<[!-;=?-~]{1,900}>$")]


class ReplyQuestion(Body):
    token: Fingerprint
    addresses: list[Address] = Field(max_length=limits.RECIPIENTS)


class ReplyKey(Body):
    token: Fingerprint
    key: KeyText
    addresses: _Addresses = Field(min_length=1)


class _Envelope(Body):
    token: Fingerprint
    to: _Addresses = Field(min_length=1)
    cc: _Addresses = Field(default=[])
    message_id: str = Field(pattern=f"^{REPLY_MESSAGE_ID.pattern}$")
    references: list[_MessageId] = Field(default=[], max_length=_MAX_REFERENCES)

    def format_fields(self) -> dict[str, str]:
        return {
            "To": ",\r\n ".join(self.to),
            "Cc": ",\r\n ".join(self.cc),
            "Message-ID": self.message_id,
            "In-Reply-To": "".join(self.references[-1:]),
            "References": "\r\n ".join(self.references),
        }


class _GrantClaims(BaseModel):
    sender: Address | None = None
    holders: dict[Fingerprint, Address] = Field(max_length=GRANT_BATCH_SIZE)
    addresses: _Addresses


class _HolderClaims(BaseModel):
    addresses: _Addresses


class _ResealClaims(BaseModel):
    sender: Address
    holder: Address
    signer: KeyText


async def _read_envelope(blocks: AsyncIterator[bytes]) -> tuple[_Envelope, bytes]:
    """The body's first line, and the bytes that were read past it."""
    start = bytearray()
    async for block in blocks:
        start += block
        if b"\n" in block or len(start) > _MAX_ENVELOPE_BYTES:
            break
    line, separator, rest = bytes(start).partition(b"\n")
    if not separator or len(line) > _MAX_ENVELOPE_BYTES:
        raise InvalidRequestError("the body must start with a line of JSON, of at most 64 KiB")
    return _Envelope.model_validate_json(line), rest


async def _spool_container(
    start: bytes, blocks: AsyncIterator[bytes], spool: IO[bytes], max_bytes: int
) -> None:
    block: bytes | None = start
    while block is not None:
        if spool.tell() + len(block) > max_bytes:
            raise ReplyTooLargeError(f"the reply is past the limit of {max_bytes} bytes")
        try:
            spool.write(block)
        except OSError:
            raise UnavailableError("the server cannot store the reply now; retry") from None
        block = await anext(blocks, None)


@contextmanager
def _report_result() -> Iterator[None]:
    result = "failed"
    try:
        yield
        result = "accepted"
    except ReplyTooLargeError as error:
        result = "too-large"
        raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, str(error)) from None
    except ReplyRefusedError as error:
        result = "refused"
        raise HTTPException(HTTPStatus.FORBIDDEN, str(error)) from None
    except RateLimitError:
        result = "limited"
        raise
    finally:
        get_reply_counter(result).inc()


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(prefix="/v1/replies")
    if not server.settings.replies:
        return router
    service, owners = ReplyService(server, server.settings.replies), server.owners
    signed_router = APIRouter(route_class=create_signing_route(server))
    upload_counts = Counter[str]()

    @contextmanager
    def count_upload(handle: str) -> Iterator[None]:
        if upload_counts[handle] >= _MAX_UPLOADS_PER_CODE:
            raise RateLimitError("this access code has other uploads in progress; retry later")
        upload_counts[handle] += 1
        try:
            yield
        finally:
            upload_counts[handle] -= 1
            if not upload_counts[handle]:
                del upload_counts[handle]

    @router.post("/sessions")
    def create_session(body: ReplyQuestion) -> Json:
        """For a code holder: their address, whom a reply can reach, and its size limit."""
        return service.create_session(service.store.authenticate_holder(body.token), body.addresses)

    @router.post("/certificates")
    def certify_writer(body: ReplyKey, request: Request) -> Json:
        """For a code holder: a certificate for one reply's key, and the keys to seal to."""
        code, key = service.store.authenticate_holder(body.token), PublicKey.parse(body.key)
        return service.certify_writer(code, key, body.addresses, get_client_host(request))

    @router.post("/uploads", response_model=None)
    async def upload_reply(request: Request) -> Json | Response:
        """For a code holder: a line of JSON, then the container. 200 means that the MTA has it."""
        blocks, client = request.stream(), get_client_host(request)
        try:
            envelope, start = await _read_envelope(blocks)
            code = await run_in_threadpool(service.store.authenticate_holder, envelope.token)
            recipients = list(dict.fromkeys([*envelope.to, *envelope.cc]))
            await run_in_threadpool(service.check_recipients, code, recipients)
            max_bytes = await run_in_threadpool(service.get_max_bytes)
            with _report_result(), count_upload(code.handle), tempfile.TemporaryFile() as spool:
                await _spool_container(start, blocks, spool, max_bytes)
                arguments = (code, recipients, envelope.format_fields(), spool, client)
                return {"refused": await run_in_threadpool(service.submit_reply, *arguments)}
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)

    @signed_router.post("/grants", status_code=204)
    def add_grants(body: Proof, request: Request) -> None:
        """For a sender's add-on or gateway: whom the holders of these codes may reply to."""
        unverified = Statement.parse(StatementType.REQUEST, body.proof)
        claims = _GrantClaims.model_validate(unverified.claims)
        if sender := claims.sender:
            check_sender_domain(sender, owners.verify_gateway_request(body.proof, GRANT_ACTION)[1])
        else:
            _, sender = owners.verify_person_request(body.proof, GRANT_ACTION)
        client = get_client_host(request)
        service.add_grants(strip_subaddress(sender), claims.holders, claims.addresses, client)

    @signed_router.post("/holders")
    def list_replying_holders(body: Proof) -> Json:
        """For a gateway: those of `addresses` who have replied with a code that is still live."""
        proof, _ = owners.verify_gateway_request(body.proof, HOLDERS_ACTION)
        addresses = _HolderClaims.model_validate(proof.claims).addresses
        return {"holders": service.store.find_replying_holders(addresses)}

    @signed_router.post("/reseals")
    def certify_resealing(body: Proof) -> Json:
        """For a gateway: a certificate to seal an opened reply again, for an alias's members."""
        proof, domain = owners.verify_gateway_request(body.proof, RESEAL_ACTION)
        claims = _ResealClaims.model_validate(proof.claims)
        check_sender_domain(claims.sender, domain)
        key = PublicKey.parse(claims.signer)
        return {"certificate": service.certify_resealing(key, claims.sender, claims.holder)}

    router.include_router(signed_router)
    return router
