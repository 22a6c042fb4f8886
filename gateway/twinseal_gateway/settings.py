"""The settings in gateway.toml that decide what happens to mail."""

import ipaddress
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
    model_validator,
)

from twinseal.config import Address, Domain, HostPort, RelativePath, Settings, case_insensitive
from twinseal.directory.links import MAX_LINK_DAYS
from twinseal.directory.settings import CaFile, PinSettings
from twinseal.errors import TwinsealError
from twinseal.keys.files import load_public_key
from twinseal.mail.notices import Language
from twinseal.sealing import check_can_receive
from twinseal_gateway.content.settings import ContentRule
from twinseal_gateway.dkim.signing import load_signing_key
from twinseal_gateway.keys.files import load_domain_keys, load_pinned_directory
from twinseal_gateway.methods import METHODS
from twinseal_gateway.methods.smime.settings import SmimeSettings
from twinseal_gateway.model import Origin
from twinseal_gateway.policy.patterns import (
    OneOrMore,
    Pattern,
    RulePattern,
    canonicalize_pattern,
    get_group_name,
)


def _require_loadable_path(load: Callable[[Any], object]) -> AfterValidator:
    """Load each file during validation, so that one run reports every error."""

    def check_value(value: Any) -> Any:
        try:
            load(value)
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        except TwinsealError as error:
            raise ValueError(str(error)) from None
        return value

    return AfterValidator(check_value)


def _normalize_login_or_network(name: str) -> str:
    name = name.strip()
    if "@" in name:
        return canonicalize_pattern(name)
    if "/" in name or ":" in name or name.replace(".", "").isdigit():
        return str(ipaddress.ip_network(name))
    return name.lower()


# The values of `accept`, in the order in which they are tried.
Protection = StrEnum(  # type: ignore[misc]
    "Protection", {value: value for values in METHODS.values() for value in values}
)


class Journal(Settings):
    address: Address
    key: Annotated[
        RelativePath,
        _require_loadable_path(
            lambda path: check_can_receive(load_public_key(path), allow_baseline=False)
        ),
    ]


class Rule(Settings):
    name: str | None = None
    senders: OneOrMore[RulePattern] = Field(default=["*"], alias="from", min_length=1)
    recipients: OneOrMore[RulePattern] = Field(default=["*"], alias="to", min_length=1)
    origin: OneOrMore[Annotated[Origin, case_insensitive]] = Field(
        default=list(Origin), min_length=1
    )

    accept: OneOrMore[Annotated[Protection, case_insensitive]] | None = None
    without_key: Annotated[Literal["refuse", "code", "tls", "plain"], case_insensitive] | None = (
        None
    )
    without_key_if_sensitive: Annotated[Literal["refuse", "code"], case_insensitive] | None = None
    end_to_end: Annotated[Literal["allow", "refuse"], case_insensitive] | None = None
    subject: Annotated[Literal["hidden", "visible"], case_insensitive] | None = None
    sign: Annotated[Literal["smime", "none"], case_insensitive] | None = None
    journal: Journal | None = None
    link: Annotated[Literal["large", "always", "never"], case_insensitive] | None = None
    link_bytes: int | None = Field(default=None, gt=0)
    link_days: float | None = Field(default=None, gt=0, le=MAX_LINK_DAYS)
    language: Annotated[Language, case_insensitive] | None = None

    @model_validator(mode="after")
    def _require_one_setting(self) -> Self:
        if not self.model_fields_set - {"name", "senders", "recipients", "origin"}:
            raise ValueError(
                "sets none of accept, without_key, end_to_end, subject, sign, journal, link"
                " and language"
            )
        return self

    @property
    def uses_codes(self) -> bool:
        return "code" in (self.without_key, self.without_key_if_sensitive)


class DkimKey(Settings):
    domain: Domain
    selector: Domain
    key: Annotated[RelativePath, _require_loadable_path(load_signing_key)]


class DkimSettings(Settings):
    sign: list[DkimKey] = Field(default=[])
    verify: bool = True


class OpenPgpSettings(Settings):
    gpg: str = "gpg"
    autocrypt: bool = True
    wkd: bool = True
    wkd_seconds: float = Field(default=5, gt=0, le=60)
    wkd_private_addresses: bool = False
    wkd_port: int = Field(default=443, gt=0, lt=65536)
    wkd_ca_file: CaFile | None = None


class TrackingSettings(Settings):
    enabled: bool = True
    name: str | None = Field(default=None, min_length=1, max_length=255)


class GatewaySettings(Settings):
    domain_keys: Annotated[
        list[RelativePath], Field(min_length=1), _require_loadable_path(load_domain_keys)
    ]
    keyserver: PinSettings | None = None
    cache: RelativePath = Field(default=Path("cache"), validate_default=True)
    pinned_keys: Annotated[RelativePath, _require_loadable_path(load_pinned_directory)] | None = (
        None
    )
    spool: (
        Annotated[RelativePath, _require_loadable_path(lambda path: list(path.iterdir()))] | None
    ) = None
    max_message_bytes: int = Field(default=1024**3, gt=0)
    allow_baseline_schemes: bool = False
    subject_tag: OneOrMore[Annotated[str, Field(pattern=r"\S")]] = Field(
        default=["[secure]"], min_length=1
    )
    senders: dict[
        Annotated[str, AfterValidator(_normalize_login_or_network)], OneOrMore[Pattern]
    ] = Field(default={})
    coverage: OneOrMore[Pattern] = Field(default=["*"], min_length=1)
    expand_groups: bool = False
    console_shows_codes: bool = False
    rules: list[Rule] = Field(default=[], alias="rule")
    default_rules: list[Rule] = Field(default=[], alias="default_rule")
    content_rules: list[ContentRule] = Field(default=[], alias="content_rule")
    nameserver: HostPort | None = None
    dkim: DkimSettings | None = None
    openpgp: OpenPgpSettings | None = None
    smime: SmimeSettings | None = None
    tracking: TrackingSettings = Field(default_factory=TrackingSettings)

    @model_validator(mode="after")
    def _check_dependencies(self) -> Self:
        if self.openpgp and not self.keyserver:
            raise ValueError("[openpgp] needs [keyserver], which keeps its keys")
        if self.smime and not self.keyserver:
            raise ValueError("[smime] needs [keyserver], which keeps its certificates")
        if not self.smime and any(r.sign == "smime" for r in (*self.rules, *self.default_rules)):
            raise ValueError('sign = "smime" needs [smime]')
        if self.uses_codes and not self.keyserver:
            raise ValueError('without_key = "code" needs [keyserver], which serves the reader')
        if self.group_names and not self.keyserver:
            raise ValueError("a rule that names a group needs [keyserver], which has the groups")
        return self

    @field_validator("content_rules")
    @classmethod
    def _check_content_rules(cls, rules: list[ContentRule]) -> list[ContentRule]:
        for name, count in Counter(rule.name for rule in rules).most_common(1):
            if count > 1:
                raise ValueError(f"{count} content rules have the name {name!r}")
        if rules:
            from twinseal_gateway.content.scanner import Scanner

            Scanner(rules)  # raises if RE2 cannot compile them together
        return rules

    @property
    def uses_codes(self) -> bool:
        return any(rule.uses_codes for rule in (*self.rules, *self.default_rules))

    @property
    def group_names(self) -> set[str]:
        """The groups that rules and content rules name."""
        rules: list[Rule | ContentRule] = [*self.rules, *self.default_rules, *self.content_rules]
        patterns = (each for rule in rules for each in (*rule.senders, *rule.recipients))
        return set(filter(None, map(get_group_name, patterns)))

    def find_postconf(self) -> Path | None:
        """Postfix's postconf program, if the MTA is Postfix."""
        return None

    def get_forward_socket(self) -> Path | None:
        """The socket that serves `.forward` files, if the MTA is Postfix."""
        return None
