"""Link routes for gateways, add-ons and admins, and the page for a link's sender."""

from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from twinseal import limits
from twinseal.directory.links import Link, LinkState, format_size, format_time
from twinseal_keyserver.api.authentication import create_admin_dependency, get_client_host
from twinseal_keyserver.api.codes import Count
from twinseal_keyserver.api.page import render_page
from twinseal_keyserver.api.schemas import Address, Body, Page, Proof
from twinseal_keyserver.api.signing import create_signing_route
from twinseal_keyserver.auth.proofs import check_sender_domain
from twinseal_keyserver.errors import InvalidRequestError
from twinseal_keyserver.links.health import LinkStoreHealth, examine_store
from twinseal_keyserver.links.maintenance import SENDER_PAGE_PATH
from twinseal_keyserver.links.uploads import NewLink, Uploads
from twinseal_keyserver.server import KeyServer

_Identifier = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_UploadToken = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Integer = Annotated[int, Field(ge=0, le=2**40, strict=True)]
_MAX_LISTED_LINKS = 10_000


class _UploadClaims(BaseModel):
    sender: Address
    login: str = Field(max_length=640, pattern=r"^[^\x00-\x1f]*$")
    message_id: str = Field(pattern=r"^(<[!-~]{1,900}>)?$")
    size: _Integer


class _WithdrawalClaims(BaseModel):
    references: list[_Identifier] = Field(max_length=limits.RECIPIENTS)


class LinkUpload(BaseModel):
    token: str


class LinkEntry(Body):
    id: _Identifier
    recipient: Address
    expires: _Integer


class LinkCommit(Body):
    token: _UploadToken
    size: _Integer
    links: list[LinkEntry] = Field(min_length=1, max_length=limits.RECIPIENTS)


class LinkCompletion(Body):
    token: _UploadToken
    undelivered: list[_Identifier] = Field(max_length=limits.RECIPIENTS)


class LinkWithdrawal(Body):
    sender: Address | None = None
    reference: _Identifier | None = None


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(route_class=create_signing_route(server))
    store, uploads = server.links, Uploads(server.links)
    admin_actor = create_admin_dependency(server)

    @router.post("/v1/links/uploads")
    def start_link_upload(body: Proof, request: Request) -> LinkUpload:
        """For a gateway: reserve quota for a container."""
        authenticated_write = server.owners.begin_gateway_write(
            body.proof, "link-upload", get_client_host(request)
        )
        with authenticated_write as (transaction, proof, domain):
            claims = _UploadClaims.model_validate(proof.claims)
            check_sender_domain(claims.sender, domain)
            return LinkUpload(token=uploads.start_upload(transaction, **claims.model_dump()))

    @router.post("/v1/links/commits", status_code=204)
    def commit_link_upload(body: LinkCommit) -> None:
        """For a gateway: check that every part is stored, and create a link for each recipient."""
        new_links = [NewLink(**each.model_dump()) for each in body.links]
        uploads.commit_upload(body.token, body.size, new_links)

    @router.post("/v1/links/completions", status_code=204)
    def finish_link_upload(body: LinkCompletion) -> None:
        """For a gateway: discard the links that were not mailed, and notify the sender."""
        uploads.finish_upload(body.token, body.undelivered)

    @router.post("/v1/links/lists")
    def list_own_links(body: Proof) -> Page[Link]:
        """For an add-on: the signer's newest links."""
        _, sender = server.owners.verify_person_request(body.proof, "link-list")
        return Page(items=store.list_links(sender))

    @router.post("/v1/links/withdrawals")
    def withdraw_own_links(body: Proof) -> Count:
        """For an add-on: withdraw the signer's links in `references`. A replay changes nothing."""
        proof, sender = server.owners.verify_person_request(body.proof, "link-withdraw")
        references = _WithdrawalClaims.model_validate(proof.claims).references
        with server.database.begin_write(sender) as transaction:
            return Count(count=store.withdraw_links(transaction, sender, references))

    @router.get("/v1/admin/links", dependencies=[admin_actor])
    def list_links(sender: Address | None = None) -> Page[Link]:
        return Page(items=store.list_links(sender, limit=_MAX_LISTED_LINKS))

    @router.post("/v1/admin/links/withdrawals")
    def withdraw_links(body: LinkWithdrawal, actor: str = admin_actor) -> Count:
        """Withdraw the link `reference`, or else all those of `sender`."""
        references = [body.reference] if body.reference else None
        sender = store.get_link(body.reference).sender if body.reference else body.sender
        if not sender:
            raise InvalidRequestError("give `reference` or `sender`")
        with server.database.begin_write(actor) as transaction:
            return Count(count=store.withdraw_links(transaction, sender, references))

    @router.post("/v1/admin/links/checks", dependencies=[admin_actor])
    def check_link_store() -> LinkStoreHealth:
        """Write, read and delete a probe, and compare the storage with the database."""
        return examine_store(store)

    def list_managed_links(token: str) -> list[Link]:
        return store.list_managed_links(token) if token.isalnum() else []

    @router.get(SENDER_PAGE_PATH + "{token}", include_in_schema=False)
    def render_sender_page(token: str) -> Response:
        # Mail programs may include the punctuation that follows a URL.
        links = list_managed_links(token[:32])
        return render_page(
            "links.html",
            200 if links else 404,
            links=sorted(links, key=lambda each: each.recipient),
            active_count=sum(each.state is LinkState.ACTIVE for each in links),
            format_size=format_size,
            format_time=format_time,
        )

    def withdraw_managed_links(token: str, selection: list[str], client: str) -> None:
        links = [each for each in list_managed_links(token) if each.state is LinkState.ACTIVE]
        # A recipient has two links if a gateway sent the message twice.
        recipients = {each.recipient for each in links if {each.reference, "all"} & set(selection)}
        if selected := [each for each in links if each.recipient in recipients]:
            with server.database.begin_write(f"sender at {client}") as transaction:
                references = [each.reference for each in selected]
                store.withdraw_links(transaction, selected[0].sender, references)

    @router.post(SENDER_PAGE_PATH + "{token}", include_in_schema=False)
    async def submit_sender_page(token: str, request: Request) -> Response:
        """Only a POST withdraws, since mail scanners follow the links that they find."""
        selection = parse_qs((await request.body()).decode("latin-1")).get("withdraw", [])
        await run_in_threadpool(
            withdraw_managed_links, token[:32], selection, get_client_host(request)
        )
        return RedirectResponse(f"./{token[:32]}", 303)

    return router
