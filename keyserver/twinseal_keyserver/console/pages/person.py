"""One person's page, and what an admin does there: approvals, a lost laptop, a leaver, codes."""

import shlex

from starlette.responses import Response

from twinseal.accounts.report import format_users_command
from twinseal.address import canonicalize_address, get_domain, strip_subaddress
from twinseal.directory.pin import parse_fingerprint
from twinseal.directory.statements import Delivery, KeyStatus
from twinseal.keys.public import PublicKey
from twinseal_keyserver.accounts.offboarding import offboard_user, reinstate_user
from twinseal_keyserver.accounts.updates import UpdateOptions
from twinseal_keyserver.console.context import (
    PAGE_ROWS,
    PageRequest,
    build_url,
    redirect_with_notice,
)
from twinseal_keyserver.console.formatting import format_count
from twinseal_keyserver.console.routing import Access, Action, Page
from twinseal_keyserver.directory.lost_device import revoke_lost_device
from twinseal_keyserver.errors import InvalidRequestError, NotFoundError
from twinseal_keyserver.stores.audit import AuditFilter
from twinseal_keyserver.stores.codes import CodeStore

_MAX_KEYS = 1000
_RECENT_ENTRIES = 8
_OLD_KEY_STATUSES = ("", KeyStatus.RETIRED, KeyStatus.COMPROMISED)


def _get_address(request: PageRequest) -> str:
    """The person whom the request is about, who must be in one of the principal's domains."""
    address = canonicalize_address(request.get_field("address"))
    if get_domain(address) not in request.server.settings.domains:
        raise NotFoundError(f"{address} is not in a domain of this site")
    request.principal.check_visible(address)
    return address


def _get_old_key_status(request: PageRequest) -> KeyStatus:
    if not (status := request.get_choice("old_key", _OLD_KEY_STATUSES)):
        raise InvalidRequestError("say whether someone else could have the key")
    return KeyStatus(status)


def _return_to_person(address: str, notice: str) -> Response:
    return redirect_with_notice(build_url("/people/person", address=address), notice)


def render_person(request: PageRequest, **template_context: object) -> Response:
    address, console, server = _get_address(request), request.console, request.server
    keys = server.registry.list_keys(address, None, _MAX_KEYS)
    keys.sort(key=lambda row: (not row.delivery, -row.published, -(row.published_change or 0)))
    sender, (person,) = strip_subaddress(address), console.people.load_people([address])
    recipients = console.people.list_code_recipients(
        sender, request.get_field("recipient_filter").lower(), PAGE_ROWS + 1
    )
    return request.render_page(
        "person",
        person=person,
        aliases=list(
            filter(request.principal.can_see, person.account.aliases if person.account else ())
        ),
        keys=[(row, PublicKey.parse(row.text)) for row in keys],
        approvals=[r for r in server.enrolment.list_pending_approvals() if r.address == address],
        code_recipients=recipients[:PAGE_ROWS],
        has_more_codes=len(recipients) > PAGE_ROWS,
        addon_code_count=console.people.count_addon_codes(sender),
        links=server.links.list_links(sender, limit=PAGE_ROWS),
        has_link_store=server.links.is_enabled,
        openpgp_keys=server.openpgp.list_records(address, None, 1),
        certificates=server.smime.list_records(address, ("", ""), PAGE_ROWS),
        entries=console.audit_log.list_latest_entries(AuditFilter(address), None, _RECENT_ENTRIES),
        **template_context,
    )


def approve_key(request: PageRequest) -> Response:
    address, enrolment = _get_address(request), request.server.enrolment
    fingerprint = parse_fingerprint(request.get_field("fingerprint"))
    pending = ((row.address, row.fingerprint) for row in enrolment.list_pending_approvals())
    if (address, fingerprint) not in pending:
        raise NotFoundError(f"no such key awaits approval for {address}")
    if not request.get_field("is_compared"):
        raise InvalidRequestError("have them read their fingerprint to you, and confirm that")
    old_status = _get_old_key_status(request)
    with request.server.database.begin_write(request.principal.actor) as transaction:
        enrolment.approve_replacement(transaction, fingerprint, old_status)
    return _return_to_person(address, f"Approved. Mail to {address} is now sealed to the new key.")


def revoke_key(request: PageRequest) -> Response:
    address, registry = _get_address(request), request.server.registry
    fingerprint = parse_fingerprint(request.get_field("fingerprint"))
    if fingerprint not in (row.fingerprint for row in registry.list_keys(address, None, _MAX_KEYS)):
        raise NotFoundError(f"{address} has no such key")
    status = _get_old_key_status(request)
    registry.revoke_by_fingerprint(request.principal.actor, fingerprint, status)
    return _return_to_person(address, f"The key is revoked as {status}.")


def set_delivery(request: PageRequest) -> Response:
    address, mode = _get_address(request), Delivery(request.get_choice("mode", tuple(Delivery)))
    with request.server.database.begin_write(request.principal.actor) as transaction:
        request.server.registry.set_delivery_mode(transaction, address, mode)
    notice = f"Delivery is now {mode}. Senders follow as their cached answers expire."
    return _return_to_person(address, notice)


def render_lost_device(request: PageRequest) -> Response:
    return request.render_page("lost_device", address=_get_address(request))


def report_lost_device(request: PageRequest) -> Response:
    address, withdraws_links = _get_address(request), bool(request.get_field("withdraw_links"))
    report = revoke_lost_device(
        request.server, request.principal.actor, address, withdraws_links=withdraws_links
    )
    command = format_users_command("password", address)
    return request.render_page("lost_device", address=address, report=report, command=command)


def render_offboarding(request: PageRequest) -> Response:
    return request.render_page("offboarding", address=_get_address(request))


def offboard_person(request: PageRequest) -> Response:
    address, server = _get_address(request), request.server
    forward_to = (text := request.get_field("forward_to")) and canonicalize_address(text)
    is_forced, status = bool(request.get_field("force")), _get_old_key_status(request)
    if forward_to and get_domain(forward_to) in server.settings.domains and not is_forced:
        (successor,) = request.console.people.load_people([strip_subaddress(forward_to)])
        if not (successor.account or successor.key):
            raise NotFoundError(
                f"{forward_to} has no account and no key; check it, or accept unknown addresses"
            )
    options = UpdateOptions(request.principal.actor, is_forced=is_forced)
    report = offboard_user(server.registry, address, forward_to, status, options)
    flags = ["--compromised"] * (status is KeyStatus.COMPROMISED)
    flags += [f"--forward-to={forward_to}"] * bool(forward_to) + ["--force"] * is_forced
    return request.render_page(
        "offboarding",
        address=address,
        report=report,
        forward_to=forward_to,
        command=shlex.join(["twinseal", "users", "offboard", *flags, "--", address]),
    )


def reinstate_person(request: PageRequest) -> Response:
    address = _get_address(request)
    reinstate_user(request.server.registry, address, UpdateOptions(request.principal.actor))
    notice = "Reinstated. A revoked key stays revoked, so they enrol a new one."
    return _return_to_person(address, notice)


def show_code(request: PageRequest) -> Response:
    sender, recipient = _get_address(request), canonicalize_address(request.get_field("recipient"))
    query = {"sender": sender, "recipient": recipient, "viewer": request.principal.actor}
    shown_code = request.console.gateways.query_one("/codes", query) | {
        "recipient": recipient,
        "command": shlex.join(["twinseal", "keys", "code", "show", "--", sender, recipient]),
    }
    return render_person(request, shown_code=shown_code)


def reset_codes(request: PageRequest) -> Response:
    address, database = _get_address(request), request.server.database
    recipient = canonicalize_address(text) if (text := request.get_field("recipient")) else None
    with database.begin_write(request.principal.actor) as transaction:
        count = CodeStore(database).reset_codes(transaction, address, recipient)
    notice = f"Cancelled {format_count(count, 'code')}. New mail gets a new one."
    return _return_to_person(address, notice)


def withdraw_link(request: PageRequest) -> Response:
    address, references = _get_address(request), [request.get_field("reference")]
    with request.server.database.begin_write(request.principal.actor) as transaction:
        if not request.server.links.withdraw_links(
            transaction, strip_subaddress(address), references
        ):
            raise NotFoundError("that link has already expired or been withdrawn")
    return _return_to_person(address, "The link is withdrawn, and downloads have stopped.")


ROUTES: list[Page | Action] = [
    Page("/people/person", render_person),
    Page("/people/lost-device", render_lost_device, Access.ADMIN),
    Page("/people/offboarding", render_offboarding, Access.ADMIN),
    Action("/people/lost-device", report_lost_device, render_lost_device),
    Action("/people/offboarding", offboard_person, render_offboarding),
    Action("/people/reinstate", reinstate_person, render_person),
    Action("/people/approve", approve_key, render_person),
    Action("/people/revoke", revoke_key, render_person),
    Action("/people/delivery", set_delivery, render_person),
    Action("/people/show-code", show_code, render_person),
    Action("/people/reset-codes", reset_codes, render_person),
    Action("/people/withdraw-link", withdraw_link, render_person),
]
