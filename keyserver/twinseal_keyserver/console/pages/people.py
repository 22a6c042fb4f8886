"""The People page: everyone, with their key's status."""

from contextlib import suppress

from starlette.responses import Response

from twinseal.address import canonicalize_address, get_domain
from twinseal.errors import AddressError
from twinseal_keyserver.console.context import PAGE_ROWS, PageRequest
from twinseal_keyserver.console.routing import Action, Page
from twinseal_keyserver.stores.people import PeopleView


def list_waiting_addresses(request: PageRequest) -> list[str]:
    """Those with a replacement key that awaits approval."""
    addresses = {row.address for row in request.server.enrolment.list_pending_approvals()}
    return sorted(filter(request.principal.can_see, addresses))


def render_people(request: PageRequest) -> Response:
    view = PeopleView(request.get_choice("view", tuple(PeopleView)))
    text, typed_address = request.get_field("q").lower(), ""
    with suppress(AddressError):
        text = canonicalize_address(request.get_field("q"))
        if get_domain(text) in (request.principal.domains or request.server.settings.domains):
            typed_address = text
    people = request.console.people.list_people(
        view, text, request.principal.domains, request.get_field("cursor"), PAGE_ROWS + 1
    )
    return request.render_page(
        "people",
        view=view,
        people=people[:PAGE_ROWS],
        next_cursor=people[PAGE_ROWS:] and people[PAGE_ROWS - 1].address,
        waiting_addresses=list_waiting_addresses(request),
        typed_address=typed_address,
    )


ROUTES: list[Page | Action] = [Page("/people", render_people)]
