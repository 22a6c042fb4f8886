"""The Overview page."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from starlette.responses import Response

from twinseal.keys.jose import Json
from twinseal.keys.public import Kind
from twinseal.tracking.model import Status, TraceQuery
from twinseal_keyserver.console.chart import PERIODS, Period, build_chart
from twinseal_keyserver.console.context import PageRequest
from twinseal_keyserver.console.pages.people import list_waiting_addresses
from twinseal_keyserver.console.routing import Action, Page
from twinseal_keyserver.directory.partner_expiry import list_expiries
from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.stores.partner_keys import PartnerKeyStore
from twinseal_keyserver.stores.people import get_expiry_horizon

_LIST_ROWS = 6
_STALLED_STATUSES = (Status.DEFERRED, Status.HELD)
_PROBE_WAIT_SECONDS = 0.15


class _Expiry(NamedTuple):
    name: str
    kind: str
    expires: int
    url: str = ""
    is_site_wide: bool = False  # all mail depends on it, so it is listed first


def _list_expiries(request: PageRequest) -> Iterator[_Expiry]:
    server, principal, horizon = request.server, request.principal, get_expiry_horizon()
    if tls := server.settings.tls:
        with suppress(OSError, ValueError):  # it is being renewed
            certificate = x509.load_pem_x509_certificate(tls.certificate.read_bytes())
            if (expires := int(certificate.not_valid_after_utc.timestamp())) < horizon:
                yield _Expiry("The key server", "TLS certificate", expires, is_site_wide=True)
    for row in request.console.people.list_expiring_keys(principal.domains):
        if row.kind == Kind.GATEWAY:
            yield _Expiry(row.name, "The gateway's key", row.expires, is_site_wide=True)
        else:
            yield _Expiry(row.name, "Twinseal key", row.expires, "/people?view=expiring")
    for each in list_expiries(server.database, horizon):
        if principal.can_see(each.name):
            kind = "OpenPGP key" if each.kind == "openpgp" else "S/MIME certificate"
            name = "A trusted CA" if each.name == "*" else each.name
            yield _Expiry(name, kind, each.expires, f"/partners/{each.kind}?state=expiring")


def _load_tracking_summary(request: PageRequest, period: Period) -> Json:
    tracking, domains, start = (
        request.server.tracking,
        request.principal.domains,
        period.get_start(),
    )
    try:
        counts = tracking.count_stories(start, None, period.bucket_seconds, domains)
        queue_counts = tracking.count_queue(domains)
        stories = [
            story
            for status in _STALLED_STATUSES
            if queue_counts[status]
            for story in tracking.list_queue(
                TraceQuery(status=status, limit=_LIST_ROWS), domains
            ).stories
        ]
        return {
            "chart": build_chart(counts, period, start),
            "gaps": [each for each in tracking.list_gaps() if (each.end or math.inf) >= start],
            "deferred_count": sum(queue_counts[each] for each in _STALLED_STATUSES),
            "deferred_stories": sorted(stories, key=lambda each: -each.time)[:_LIST_ROWS],
        }
    except UnavailableError as error:
        return {"tracking_error": str(error)}


def render_overview(request: PageRequest) -> Response:
    console, period = request.console, request.get_choice("period", PERIODS)
    console.health.start_probes()
    expiries = sorted(_list_expiries(request), key=lambda e: (not e.is_site_wide, e.expires))
    template_context = _load_tracking_summary(request, PERIODS[period]) | {
        "period": period,
        "progress": console.people.get_progress(request.principal.domains),
        "expiries": expiries[:_LIST_ROWS],
        "expiry_count": len(expiries),
        "waiting_addresses": list_waiting_addresses(request),
        "conflict_count": PartnerKeyStore(request.server.database).count_openpgp_conflicts(),
    }
    health = list(console.health.collect_results(_PROBE_WAIT_SECONDS))
    return request.render_page("overview", health=health, **template_context)


ROUTES: list[Page | Action] = [Page("/", render_overview)]
