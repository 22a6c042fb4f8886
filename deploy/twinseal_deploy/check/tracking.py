"""Checks of mail tracking. Mail flows without it, so no finding is a failure."""

from pathlib import Path

from twinseal.directory.admin import AdminClient
from twinseal.directory.settings import AdminSettings
from twinseal.errors import TwinsealError
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.events import Role
from twinseal.tracking.model import format_time
from twinseal_deploy.check.findings import Finding, Findings
from twinseal_keyserver.settings import KeyServerSettings

_START_TRACKER = "start twinseal-tracker on the mail server; see docs/admins/tracking.md"


def check_tracking(site_directory: Path, server: KeyServerSettings | None) -> Findings:
    if server and not server.tracking.enabled:
        return
    try:
        admin = AdminClient(AdminSettings.load(site_directory / "admin.toml"))
        nodes = TrackingAdminClient(admin).list_nodes()
    except (TwinsealError, OSError) as error:
        yield Finding("note", f"it was not checked: {error}", "run `twinseal trace` to try again")
        return
    if all(each.role is not Role.MAIL_SERVER for each in nodes):
        yield Finding("note", "no mail server reports its results", _START_TRACKER)
    for node in nodes:
        is_tracker = node.role is Role.MAIL_SERVER
        name = f"the {'tracker on' if is_tracker else 'gateway'} {node.name}"
        if node.state == "silent":
            text = f"{name} has not reported since {format_time(node.last_seen)} UTC"
            yield Finding("note", text, _START_TRACKER if is_tracker else "see its log")
        elif is_tracker and node.error:
            yield Finding("note", f"{name}: {node.error}", "correct tracker.toml, and restart it")
        elif node.state != "stopped":
            yield Finding("ok", f"{name} reports")
