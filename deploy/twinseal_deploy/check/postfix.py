"""Checks of Postfix's configuration, as `postconf` reports it."""

import math
import re
from pathlib import Path

from twinseal_deploy.check.findings import OUTDATED_CONFIGURATION, Finding, Findings, build_finding
from twinseal_deploy.check.programs import Options, run_command

_MILTER = "unix:twinseal/milter"
_QUEUE_TIMER = Path("/etc/systemd/system/timers.target.wants/twinseal-queue.timer")
# Parameter name -> (required value, consequence of any other value).
_REQUIRED_PARAMETERS = {
    "milter_default_action": ("tempfail", "mail goes unencrypted while the gateway is down"),
    "milter_protocol": ("6", "Postfix cannot talk to the gateway"),
    "bounce_size_limit": ("1", "bounces quote the plaintext"),
}
# An endpoint, or one in braces with settings of its own (MILTER_README).
_MILTER_ENTRY = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,]+")
_FAILS_OPEN = re.compile(r"default_action\s*=\s*(?!\s|tempfail)")


def check_configuration(postconf: str) -> Findings:
    main = Options("postconf", run_command(postconf, "-x"))
    failures = [
        Finding("FAIL", consequence, f"set {name} = {expected} in main.cf")
        for name, (expected, consequence) in _REQUIRED_PARAMETERS.items()
        if main[name] != expected
    ]
    failures += _check_milters(main["smtpd_milters"])
    yield from failures or [Finding("ok", "main.cf has Twinseal's lines")]
    overrides = Options("postconf", run_command(postconf, "-xP"))
    if not overrides.get("qmgr/unix/rewrite_service_name", "").startswith("twinseal-resolve"):
        yield OUTDATED_CONFIGURATION
    yield from _check_fifo_services(run_command(postconf, "-M"))
    yield from _check_mailbox_limits(main)
    for parameter_path, value in (main | overrides).items():
        if not parameter_path.startswith(("twinseal", "pickup/")):
            yield from _check_filter_bypasses(parameter_path, value)


def check_queue_timer() -> Finding:
    return build_finding(
        _QUEUE_TIMER.exists(),
        "twinseal-queue.timer is enabled",
        "queued mail expires in a long outage of the gateway",
        "install the units twinseal-queue.service and twinseal-queue.timer, and enable both",
    )


def _check_milters(value: str) -> Findings:
    milters = _MILTER_ENTRY.findall(value)
    if _MILTER not in value:
        fix = f"set smtpd_milters = {_MILTER} in main.cf"
        yield Finding("FAIL", "mail is not passed to the gateway's milter", fix)
    elif _MILTER not in milters[-1]:  # the gateway re-injects before later milters run
        text = "milters after the gateway's cannot stop or change mail"
        yield Finding("FAIL", text, f"put {_MILTER} last in smtpd_milters")
    elif _FAILS_OPEN.search(milters[-1]):
        consequence = _REQUIRED_PARAMETERS["milter_default_action"][1]
        yield Finding("FAIL", consequence, "take default_action out of smtpd_milters")


def _check_fifo_services(services: str) -> Findings:
    """Older master.cf files have the type `fifo`, which master(8) runs beside Twinseal's `unix`."""
    for name in re.findall(r"(?m)^(pickup|qmgr)\s+fifo\s", services):
        text = f"{name}/fifo in master.cf takes mail from the queue without the gateway's routes"
        yield Finding("FAIL", text, f"run postconf -MX {name}/fifo, and restart Postfix")


def _check_mailbox_limits(main: Options) -> Findings:
    size_limit = main.get_int("message_size_limit") or math.inf
    names = ["mailbox_size_limit", *["virtual_mailbox_limit"] * bool(main["virtual_mailbox_base"])]
    for name in names:
        if 0 < main.get_int(name) < size_limit:  # local(8) and virtual(8) will not start
            text = f"{name} is below message_size_limit, so no mail reaches those mailboxes"
            yield Finding("FAIL", text, f"lower message_size_limit, or set {name} = 0")


def _check_filter_bypasses(parameter_path: str, value: str) -> Findings:
    """`parameter_path` is a parameter of main.cf, or SERVICE/TYPE/PARAMETER of master.cf."""
    service, _, name = parameter_path.rpartition("/")
    if name == "content_filter" and value:
        text = f"{parameter_path} gets no mail that the gateway has taken, so that goes unscanned"
        yield Finding("FAIL", text, "run the scanner as a milter, before the gateway's")
    elif name in ("always_bcc", "sender_bcc_maps", "recipient_bcc_maps") and value:
        text = (
            f"{parameter_path} gets copies that are encrypted to others,"
            " by the route for outside mail"
        )
        yield Finding("FAIL", text, "use a rule with journal in gateway.toml instead")
    elif (
        (name in ("smtpd_milter_maps", "smtpd_proxy_filter") and value)
        or (name == "smtpd_milters" and service and _MILTER not in value)
        or (name == "receive_override_options" and "no_milters" in value)
    ):
        text = (
            f"{parameter_path} can keep mail from the milter: it is then not opened, or not signed"
        )
        yield Finding("note", text, "remove it, unless that is meant")
