"""The Jinja environment, and the templates that each MTA needs."""

import sys
from pathlib import Path

import jinja2

from twinseal_milter.precheck import relay

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("twinseal_deploy"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    comment_start_string="{##",
)
_TEMPLATES.globals["python"] = sys.executable
# The relay needs no virtual environment, and Exim's account may be unable to follow its links.
_TEMPLATES.globals["base_python"] = Path(sys.executable).resolve()
_TEMPLATES.globals["precheck_relay"] = relay.__file__
# Debian reads each section's files in the order of their names.
_DROP_INS = {
    "main": "01z",
    "acl": "10",
    "router": "050",
    "transport": "20",
    "retry": "20",
    "auth": "10",
}
# For each MTA: output path -> template name.
MTA_FILES = {
    "exim": {"exim.conf": "exim.conf"},
    "debian-exim": {
        f"conf.d/{section}/{number}_twinseal": f"exim4/{section}"
        for section, number in _DROP_INS.items()
    }
    | {
        "conf.d/router/590_twinseal": "exim4/forward-router",
        "conf.d/router/650_twinseal": "exim4/mailbox-router",
    },
    "postfix": {name: name for name in ("postfix-main.cf", "postfix-master.cf")}
    | {f"systemd/twinseal-queue.{kind}": f"systemd/queue-{kind}" for kind in ("service", "timer")}
    | {"systemd/twinseal-forward.service": "systemd/forward-service"},
}


def has_template(name: str) -> bool:
    return f"{name}.j2" in _TEMPLATES.list_templates()


def render_template(name: str, /, **template_context: object) -> str:
    return _TEMPLATES.get_template(f"{name}.j2").render(**template_context)
