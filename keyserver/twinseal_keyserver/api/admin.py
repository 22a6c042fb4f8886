"""Routes that require an admin token. The token's name is the actor in the audit log."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, StrictBool

from twinseal import limits
from twinseal.directory.pin import Pin
from twinseal.directory.statements import Delivery, KeyStatus
from twinseal.keys.public import PublicKey
from twinseal_keyserver.api.authentication import create_admin_dependency
from twinseal_keyserver.api.schemas import (
    Address,
    Body,
    Domain,
    Fingerprint,
    KeyText,
    Name,
    Page,
    Revoked,
)
from twinseal_keyserver.api.signing import create_signing_route
from twinseal_keyserver.directory.lost_device import LostDeviceReport, revoke_lost_device
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.stores.audit import AuditFilter, AuditLog

_PAGE_ROWS = 1000
_Reason = Literal["retired", "compromised"]
_Time = Annotated[int, Field(ge=0, le=2**40)]
_Text = Annotated[str, Field(max_length=1000, pattern="^[^\\x00]*$")]
_Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]


class Import(Body):
    keys: list[KeyText] = Field(min_length=1, max_length=_PAGE_ROWS)
    replace: StrictBool = False


class Recovery(Body):
    key: KeyText


class Approval(Body):
    fingerprint: Fingerprint
    old_key: _Reason


class Revocation(Body):
    fingerprint: Fingerprint
    reason: _Reason


class LostDevice(Body):
    address: Address
    withdraw_links: StrictBool = False


class DeliveryChoice(Body):
    address: Address
    mode: Delivery


class PartnerName(Body):
    domain: Domain


class Partner(PartnerName):
    url: str = Field(max_length=2000, pattern="^[!-~]+$")
    fingerprint: Fingerprint
    ca: str | None = Field(default=None, max_length=256 * limits.KIB, pattern="^[\\t-~]+$")


class KeyRecord(BaseModel):
    fingerprint: str
    name: str
    kind: str
    status: str
    expires: int | None
    delivery: str | None = Field(description="Set on each holder's latest key.")
    text: str


class Waiting(BaseModel):
    address: str
    fingerprint: str


class AuditEntry(BaseModel):
    time: int
    actor: str
    action: str
    name: str
    detail: str


class Published(BaseModel):
    fingerprints: list[str]


def create_router(server: KeyServer) -> APIRouter:
    registry, database, admin_actor = (
        server.registry,
        server.database,
        create_admin_dependency(server),
    )
    router = APIRouter(
        prefix="/v1/admin", dependencies=[admin_actor], route_class=create_signing_route(server)
    )

    @router.get("/keys")
    def list_keys(name: Name | None = None, after: Fingerprint | None = None) -> Page[KeyRecord]:
        """Up to 1,000 keys, including replaced ones, ordered by fingerprint."""
        rows = registry.list_keys(name, after, _PAGE_ROWS)
        return Page(items=[KeyRecord(**row._asdict()) for row in rows])

    @router.post("/imports")
    def import_keys(body: Import, actor: str = admin_actor) -> Published:
        """Publish person and gateway keys atomically. Keys that are current are skipped."""
        keys = map(PublicKey.parse, body.keys)
        return Published(fingerprints=registry.import_keys(actor, keys, replace=body.replace))

    @router.post("/recovery", status_code=204, name="turn_recovery_on")
    def enable_recovery(body: Recovery, actor: str = admin_actor) -> None:
        """Add `key` as a recipient of its domain's mail, until it is revoked."""
        registry.enable_recovery(actor, PublicKey.parse(body.key))

    @router.get("/waiting")
    def list_approvals() -> Page[Waiting]:
        """Replacement keys whose enrolment code is confirmed and that await approval."""
        rows = server.enrolment.list_pending_approvals()
        return Page(items=[Waiting(**row._asdict()) for row in rows])

    @router.post("/approvals", status_code=204, name="approve")
    def approve_enrolment(body: Approval, actor: str = admin_actor) -> None:
        with database.begin_write(actor) as transaction:
            server.enrolment.approve_replacement(
                transaction, body.fingerprint, KeyStatus(body.old_key)
            )

    @router.post("/revocations", name="revoke_any")
    def revoke_key(body: Revocation, actor: str = admin_actor) -> Revoked:
        status = KeyStatus(body.reason)
        return Revoked(successors=registry.revoke_by_fingerprint(actor, body.fingerprint, status))

    @router.post("/lost-devices")
    def report_lost_device(body: LostDevice, actor: str = admin_actor) -> LostDeviceReport:
        """Revoke the person's key as compromised, and cancel their codes and enrolments."""
        return revoke_lost_device(server, actor, body.address, withdraws_links=body.withdraw_links)

    @router.post("/delivery", status_code=204, name="choose_delivery_for")
    def set_delivery_mode(body: DeliveryChoice, actor: str = admin_actor) -> None:
        with database.begin_write(actor) as transaction:
            registry.set_delivery_mode(transaction, body.address, body.mode)

    @router.post("/directory/rotations")
    def rotate_directory_key(actor: str = admin_actor) -> Published:
        with database.begin_write(actor) as transaction:
            return Published(fingerprints=[registry.authority.rotate_key(transaction).fingerprint])

    @router.get("/partners")
    def list_partners() -> Page[Partner]:
        rows = server.partners.list_partners()
        return Page(
            items=[
                Partner(domain=row.domain, url=row.url, fingerprint=row.fingerprint) for row in rows
            ]
        )

    @router.post("/partners/additions", status_code=204)
    def add_partner(body: Partner, actor: str = admin_actor) -> None:
        server.partners.add_partner(actor, body.domain, Pin(body.url, body.fingerprint, body.ca))

    @router.post("/partners/removals", status_code=204)
    def remove_partner(body: PartnerName, actor: str = admin_actor) -> None:
        server.partners.remove_partner(actor, body.domain)

    @router.get("/audit", name="read_audit")
    def list_audit_entries(
        name: Name | None = None,
        actor: _Text | None = None,
        action: _Text | None = None,
        since: _Time | None = None,
        until: _Time | None = None,
        offset: _Offset = 0,
    ) -> Page[AuditEntry]:
        """Up to 1,000 entries, oldest first. `until` is exclusive."""
        audit_filter = AuditFilter(name, actor, action, since, until)
        rows = AuditLog(database).list_entries(audit_filter, offset, _PAGE_ROWS)
        return Page(items=[AuditEntry(**row._asdict()) for row in rows])

    return router
