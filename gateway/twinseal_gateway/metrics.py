"""The gateway's counters and log lines. The latency histograms are in `twinseal.service`."""

import logging
import time
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from twinseal.errors import TwinsealError
from twinseal.keys.public import Kind
from twinseal.keys.secret import DAY_SECONDS
from twinseal.service import metrics
from twinseal.tracking.events import MAX_TEXT_LENGTH
from twinseal_gateway.content.settings import ContentMatch
from twinseal_gateway.keys.file_cache import ReloadingFileCache
from twinseal_gateway.keys.files import load_domain_keys
from twinseal_gateway.model import UNCHANGED, Envelope, Origin, RecipientResult, Reply
from twinseal_gateway.settings import GatewaySettings

log = logging.getLogger("twinseal.gateway")
_OUTCOMES = ("delivered", "deferred", "refused")
_UNSEALED_TREATMENTS = ("plain", "tls")
_RECIPIENTS = Counter(
    "twinseal_recipients", "Recipients handled.", ["origin", "treatment", "outcome"]
)
_MESSAGES = Counter(
    "twinseal_messages", "Messages, by their worst outcome.", ["direction", "outcome"]
)
_CONTENT_MATCHES = Counter("twinseal_content_matches", "Messages that matched.", ["rule"])
_BYTES = Counter("twinseal_received_bytes", "Bytes of mail taken from the MTA.", ["direction"])
_IN_FLIGHT = Gauge(
    "twinseal_messages_in_flight",
    "Messages begun and not yet answered, counted once a second.",
    ["direction"],
    multiprocess_mode="livesum",
)
UNKNOWN_GROUPS = Gauge(
    "twinseal_gateway_unknown_groups",
    "Groups that rules name and the company directory lacks.",
    multiprocess_mode="livemax",
)
_UNSEALED_ALLOWED = Gauge(
    "twinseal_unsealed_allowed",
    "1 if the policy in force lets any mail of this origin leave with this treatment.",
    ["origin", "treatment"],
    multiprocess_mode="livemax",
)


class TrafficMetrics(NamedTuple):
    messages: dict[str, Counter]
    received_bytes: Counter
    in_flight: Gauge


@cache
def get_traffic_metrics(origin: Origin) -> TrafficMetrics:
    direction = "inbound" if origin is Origin.INBOUND else "outbound"
    messages = {outcome: _MESSAGES.labels(direction, outcome) for outcome in _OUTCOMES}
    return TrafficMetrics(messages, _BYTES.labels(direction), _IN_FLIGHT.labels(direction))


@cache
def get_recipient_counter(origin: Origin, treatment: str, outcome: str) -> Counter:
    return _RECIPIENTS.labels(origin, treatment, outcome)


def record_result(envelope: Envelope, result: RecipientResult) -> None:
    reply = result.reported_refusal or result.reply
    get_recipient_counter(envelope.origin, result.treatment, reply.outcome).inc()
    fields = {"to": result.recipient, "treatment": result.treatment}
    fields["message_id"] = result.message_id[:MAX_TEXT_LENGTH]
    if reply == UNCHANGED:
        fields["outcome"] = "unchanged"
    elif reply.outcome == "delivered":  # only the MTA knows whether it will be
        fields["outcome"] = "skipped" if result.treatment == "none" else "reinjected"
    _log_event("recipient", envelope, reply, **fields)


def record_content_match(envelope: Envelope, match: ContentMatch) -> None:
    """By the rule's name, never by what matched."""
    _CONTENT_MATCHES.labels(match.rule.name).inc()
    fields = {"queue_id": envelope.queue_id, "rule": match.rule.name, "action": match.rule.action}
    log.info("content rule", extra={"fields": fields | {"unreadable": match.unreadable_cause}})


def record_unprocessed_recipients(envelope: Envelope, reply: Reply) -> None:
    """For a message that was rejected unread, perhaps before any RCPT command."""
    get_traffic_metrics(envelope.origin).messages[reply.outcome].inc()
    for recipient in envelope.recipients:
        record_result(envelope, RecipientResult(recipient, reply, queue_id=envelope.queue_id))
    if not envelope.recipients:
        _log_event("turned away", envelope, reply)


def _log_event(event: str, envelope: Envelope, reply: Reply, **extra_fields: str) -> None:
    fields = {"queue_id": envelope.queue_id, "origin": envelope.origin, "login": envelope.login}
    fields |= {"from": envelope.sender, **extra_fields}
    fields |= {"outcome": fields.get("outcome", reply.outcome), "reply": str(reply)}
    log.info(event, extra={"fields": fields})


def initialize_series() -> None:
    """Prometheus sees no increase in a series that first appears as 1, so no alert would fire."""
    for origin, treatment in product(Origin, _UNSEALED_TREATMENTS):
        get_traffic_metrics(origin)
        get_recipient_counter(origin, treatment, "delivered")
    for result in ("cached", "fetched", "failed"):
        metrics.get_lookup_counter(result)
    for verdict in ("verified", "unverified", "failed"):
        metrics.get_verdict_counter(verdict)


def record_unsealed_policy(settings: GatewaySettings) -> None:
    rules = [*settings.rules, *settings.default_rules]
    allowed = {(origin, rule.without_key) for rule in rules for origin in rule.origin}
    if "coverage" in settings.model_fields_set:  # other senders' mail leaves as it is
        allowed |= {(origin, "plain") for origin in Origin}
    for labels in product(Origin, _UNSEALED_TREATMENTS):
        _UNSEALED_ALLOWED.labels(*labels).set(labels in allowed)


def create_key_expiry_collector(
    settings: Callable[[], GatewaySettings],
) -> metrics.KeyExpiryCollector:
    own = ReloadingFileCache(lambda: settings().domain_keys, load_domain_keys)

    def read_expiry_days() -> dict[str, float]:
        try:
            expiry_times = [
                end for each in own.get().values() if (end := each.current.public.expires)
            ]
        except TwinsealError, OSError:  # mail is being deferred, which the other metrics show
            return {}
        return (
            {Kind.GATEWAY: (min(expiry_times) - time.time()) / DAY_SECONDS} if expiry_times else {}
        )

    return metrics.KeyExpiryCollector(read_expiry_days)
