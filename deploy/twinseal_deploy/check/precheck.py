"""Checks that Exim can start the relay, without which all mail takes both hops."""

import os
import pwd
import re
from contextlib import suppress
from typing import Any

from twinseal.config import ConfigError
from twinseal_deploy.check.findings import Finding, build_finding
from twinseal_deploy.check.programs import run_command

_RELAY_COMMAND = re.compile(r'\$\{run\{"([^"]+)" -I -S\s+"([^"]+)"')


def check_precheck_relay(config_text: str, exim_user: str) -> Finding:
    """`config_text` and `exim_user` are as Exim prints them."""
    output = ""
    if match := _RELAY_COMMAND.search(config_text):
        account: dict[str, Any] = {}
        with suppress(KeyError):  # the sandbox's Exim has a private account database
            if os.getuid() == 0:
                uid = int(exim_user) if exim_user.isdecimal() else pwd.getpwnam(exim_user).pw_uid
                account = {"user": uid}
        with suppress(ConfigError, OSError):
            output = run_command(match[1], "-I", "-S", match[2], **account)
    return build_finding(
        "Usage: relay" in output,
        "mail that the gateway does not change can skip it",
        "Exim cannot start the precheck relay, so it receives every message twice",
        "run `twinseal upgrade --write` here, with a Python that Exim's account can run",
        is_warning=True,
    )
