"""The schema of gateway.toml: the gateway's settings and its connections to the MTA."""

import os
import shutil
from itertools import islice
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from twinseal.config import ProcessSettings, RelativePath, Settings
from twinseal.service.hops import Hop, ListeningHop
from twinseal_gateway.policy.shadowing import find_shadowed_rules
from twinseal_gateway.settings import GatewaySettings, Rule

_MAX_REPORTED_RULES = 20

# Settings that a reload cannot change.
RESTART_REQUIRED_SETTINGS = (
    *("lmtp", "milter", "reinject", "outcomes", "metrics", "spool", "cache"),
    *("max_message_bytes", "max_messages", "workers", "tracking"),
)


class MilterSettings(Settings):
    """Unix sockets, so that file permissions control access."""

    sockets: RelativePath
    reinject_sockets: RelativePath | None = None
    group: str | None = None
    refuse_at_rcpt: bool = True
    postconf: RelativePath | None = None
    forward_socket: RelativePath | None = None


class ServiceSettings(ProcessSettings, GatewaySettings):
    lmtp: ListeningHop | None = None
    milter: MilterSettings | None = None
    reinject: Hop | None = None
    outcomes: ListeningHop | None = None
    max_messages: int = Field(default=200, ge=1)

    @field_validator("rules", "default_rules")
    @classmethod
    def _reject_shadowed_rules(cls, rules: list[Rule], info: ValidationInfo) -> list[Rule]:
        kind = "rule" if info.field_name == "rules" else "default rule"
        if errors := list(islice(find_shadowed_rules(rules, kind), _MAX_REPORTED_RULES)):
            raise ValueError(". ".join(errors))
        return rules

    @model_validator(mode="after")
    def _validate_hops(self) -> Self:
        if not (self.lmtp or self.milter):
            raise ValueError("give [lmtp] for Exim, or [milter] for Postfix or Sendmail")
        if bool(self.reinject) == bool(self.milter and self.milter.reinject_sockets):
            raise ValueError("give either [reinject] or milter.reinject_sockets")
        return self

    def find_postconf(self) -> Path | None:
        if not (self.milter and self.milter.reinject_sockets):
            return None
        program = shutil.which("postconf", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        return self.milter.postconf or (Path(program) if program else None)

    def get_forward_socket(self) -> Path | None:
        return self.milter.forward_socket if self.milter else None

    def find_changes_requiring_restart(self, new_settings: Self) -> list[str]:
        return [
            name
            for name in RESTART_REQUIRED_SETTINGS
            if getattr(self, name) != getattr(new_settings, name)
        ]
