"""What the audit reads from Exim's and Postfix's logs."""

import re
from collections import Counter

from twinseal_loadtest.faults.sandbox import FaultSandbox
from twinseal_sandbox.layout import HOME

# Each has the groups queue id and Message-ID.
_EXIM_RECEIVED = re.compile(r"^\S+ \S+ (\S+) <= .* id=(\S+)", re.MULTILINE)
_POSTFIX_RECEIVED = re.compile(r"\]: (\w+): message-id=<(\S+)>")
# The MTA sent the whole message but got no reply, so the server may have accepted it (RFC 1047).
_EXIM_UNACKNOWLEDGED = re.compile(
    r"^\S+ \S+ (\S+) (?:== |H=).*"
    r"(?:(?:in response to|after) (?:pipelined )?(?:end of data|sending data block)(?!: 4)"
    r"|after (?:end of data|BDAT \d+ LAST): 451 4\.4\.2)",
    re.MULTILINE,
)
_POSTFIX_UNACKNOWLEDGED = re.compile(
    r"\]: (\w+): .*(?:message may be sent more than once|said: 451 4\.4\.2)"
)
_EXIM_COMPLETED = re.compile(r"^\S+ \S+ (\S+) Completed", re.MULTILINE)
_EXIM_GATEWAY_HOP = re.compile(r"^\S+ \S+ (\S+) .*(?: T=gateway| A=twinseal:)", re.MULTILINE)


def count_unacknowledged_attempts(sandbox: FaultSandbox) -> Counter[str]:
    """Count, by Message-ID, the MTAs' complete transmissions that got no final reply."""
    counts = Counter[str]()
    for domain in sandbox.mtas:
        log = _read_log(sandbox, domain)
        received, unacknowledged = (
            (_POSTFIX_RECEIVED, _POSTFIX_UNACKNOWLEDGED)
            if sandbox.is_postfix and domain == HOME
            else (_EXIM_RECEIVED, _EXIM_UNACKNOWLEDGED)
        )
        message_ids = dict(received.findall(log))
        counts.update(message_ids.get(each, "") for each in unacknowledged.findall(log))
    return counts


def count_precheck_approvals(sandbox: FaultSandbox) -> int:
    """Messages that HOME's Exim delivered, and neither passed to the gateway nor got from it."""
    log = _read_log(sandbox, HOME)
    received_ids = {queue_id for queue_id, _ in _EXIM_RECEIVED.findall(log)}
    completed_ids = received_ids.intersection(_EXIM_COMPLETED.findall(log))
    return len(completed_ids.difference(_EXIM_GATEWAY_HOP.findall(log)))


def _read_log(sandbox: FaultSandbox, domain: str) -> str:
    return (sandbox.sites[domain].directory / "log/mainlog").read_text(errors="replace")
