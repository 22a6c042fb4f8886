"""Alertmanager's files in a site under Compose."""

import re
import secrets

from twinseal.io.output import write_file
from twinseal_deploy.site.model import Site

ALERTMANAGER_FILES = ("alertmanager.yml", "alerts.secret", "hop.crt")
_ALERTING_SECTION = """
alerting:
  alertmanagers:
    - file_sd_configs:
        - files: ["targets/alertmanager*.yml"]
"""


def write_missing_alerting_files(site: Site) -> None:
    """An admin's edits stay. A site from an earlier release or backup has none of these."""
    files = {
        "alertmanager.yml": (site.render_template("alertmanager.yml"), 0o600),
        "alerts.secret": (secrets.token_urlsafe(32), 0o600),  # Alertmanager would send a line end
        "targets/alertmanager.yml": ('- targets: ["alertmanager:9093"]\n', 0o644),
    }
    (site.directory / "targets").mkdir(exist_ok=True)
    for name, (text, mode) in files.items():
        if not (site.directory / name).exists():
            write_file(site.directory / name, text, mode=mode)


def add_alerting_section(prometheus_config: str) -> str:
    if re.search(r"""(?m)^["']?alerting\b""", prometheus_config):
        return prometheus_config
    return prometheus_config + _ALERTING_SECTION
