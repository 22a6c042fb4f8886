"""The route by which a holder of the domain's key records that an access code was shown."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from twinseal_keyserver.api.authentication import get_client_host
from twinseal_keyserver.api.schemas import Address, Proof
from twinseal_keyserver.api.signing import create_signing_route
from twinseal_keyserver.auth.proofs import check_sender_domain
from twinseal_keyserver.server import KeyServer


class _DisclosureClaims(BaseModel):
    sender: Address
    recipient: Address
    viewer: str = Field(min_length=1, max_length=700, pattern=r"^\P{C}+$")


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(route_class=create_signing_route(server))

    @router.post("/v1/codes/disclosures", status_code=204)
    def record_code_disclosure(body: Proof, request: Request) -> None:
        """For a gateway: audit that it is about to show a code to `viewer`."""
        client = get_client_host(request)
        with server.owners.begin_gateway_write(body.proof, "code-show", client) as write:
            transaction, proof, domain = write
            claims = _DisclosureClaims.model_validate(proof.claims)
            check_sender_domain(claims.sender, domain)
            detail = f"{claims.recipient}, through the {transaction.actor}"
            transaction.actor = claims.viewer
            transaction.add_audit_entry("show access code", claims.sender, detail)

    return router
