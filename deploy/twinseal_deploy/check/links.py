"""Checks of the link store."""

from pathlib import Path

from twinseal.directory.admin import AdminClient
from twinseal.directory.links import format_size
from twinseal.directory.settings import AdminSettings
from twinseal.errors import TwinsealError
from twinseal_deploy.check.findings import Finding, Findings, build_finding
from twinseal_gateway.settings import GatewaySettings
from twinseal_keyserver.links.health import LinkStoreHealth
from twinseal_keyserver.settings import KeyServerSettings

_WARNING_FRACTION = 0.9
_MIN_USEFUL_LIMIT_BYTES = 100_000_000  # above the defaults of Postfix and of Debian's Exim
_TURN_ON = "set [links] in keyserver.toml, as docs/admins/links.md shows"


def check_link_rules(gateway: GatewaySettings, server: KeyServerSettings) -> Findings:
    """No service needs to be running."""
    rules = (*gateway.rules, *gateway.default_rules)
    if not server.links and any(r.link_bytes or r.link in ("large", "always") for r in rules):
        yield Finding("FAIL", "a rule asks for links, and there is no link store", _TURN_ON)


def check_link_store(site_directory: Path, server: KeyServerSettings | None) -> Findings:
    is_configured = bool(server and server.links)
    try:
        client = AdminClient(AdminSettings.load(site_directory / "admin.toml"))
        health = LinkStoreHealth(**client.post_update("links/checks"))
    except (TwinsealError, OSError) as error:
        if is_configured:
            text = f"the link store was not checked: {error}"
            yield Finding("note", text, "run this check where admin.toml works")
        return
    if health.is_enabled:
        yield from check_store_health(health)
    elif is_configured:
        yield Finding("FAIL", "the key server is running without [links]", "restart it")
    elif health.used_bytes:
        yield Finding("FAIL", "the link store is off, so links that were sent fail", _TURN_ON)


def check_store_health(health: LinkStoreHealth) -> Findings:
    if health.error:
        yield Finding("FAIL", health.error, "correct [links], or the storage's permissions")
        return
    yield Finding("ok", "the key server can write, read and delete in the link store")
    text = f"{format_size(health.used_bytes)} of {format_size(health.quota_bytes)} is in use"
    has_room = health.used_bytes < _WARNING_FRACTION * health.quota_bytes
    yield build_finding(has_room, text, text, "raise links.quota_bytes, or lower link_days")
    if health.free_bytes is not None and health.free_bytes < health.quota_bytes - health.used_bytes:
        text = f"its disk has room for only {format_size(health.free_bytes)} more"
        yield Finding("note", text, "free space there, or lower links.quota_bytes")
    if health.missing_count:
        text = f"messages with active links that the store lacks: {health.missing_count:,}"
        yield Finding("FAIL", text, "restore them, or withdraw their links; nodes share one store")
    if health.unknown_count:
        text = f"messages in the store that no link refers to: {health.unknown_count:,}"
        yield Finding("note", text, "see Backup in docs/admins/links.md")


def check_link_size_limit(server: KeyServerSettings | None, client_limit: int) -> Findings:
    """`client_limit` is the size that the mail server accepts from users, or 0 for any."""
    if server and server.links and 0 < client_limit < _MIN_USEFUL_LIMIT_BYTES:
        text = f"the mail server takes only {format_size(client_limit)} from users, even for a link"
        yield Finding("note", text, "raise its message_size_limit, as docs/admins/links.md shows")
