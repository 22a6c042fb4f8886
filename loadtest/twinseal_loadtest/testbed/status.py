"""The testbed server's status routes: free disk space and Exim's queue."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

from twinseal_deploy.site.model import Site
from twinseal_loadtest.load.tracking_id import TRACKING_ID_PATTERN
from twinseal_loadtest.testbed.web import Route
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until

_SUBMITTED_STAGE = "\nsubmitted\n"  # the value of $acl_m_stage in a spool header file
_LONG_POLL_SECONDS = 1


def build_routes(site: Site) -> dict[str, Route]:
    return {
        "/status": lambda _: _get_status(site),
        "/gateway-busy": lambda _: _is_gateway_busy(site),
    }


def _get_status(site: Site) -> object:
    queued = {
        tracking_id
        for each in _read_queued_headers(site)
        for tracking_id in TRACKING_ID_PATTERN.findall(each)
    }
    return {"free_bytes": shutil.disk_usage(site.directory).free, "queued": sorted(queued)}


def _is_gateway_busy(site: Site) -> bool:
    """Long poll: True if mail is still queued for the gateway after `_LONG_POLL_SECONDS`."""

    def is_idle() -> bool:
        return not any(_SUBMITTED_STAGE in each for each in _read_queued_headers(site))

    with suppress(SandboxError):
        wait_until(is_idle, "the gateway to be idle", _LONG_POLL_SECONDS)
        return False
    return True


def _read_queued_headers(site: Site) -> Iterator[str]:
    """Yield the spool header file (envelope and headers) of each queued message."""
    for path in (site.directory / "spool" / "input").glob("*-H"):
        with suppress(FileNotFoundError):  # delivered meanwhile
            yield path.read_text(errors="replace")
