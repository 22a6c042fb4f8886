"""target.toml: the system under test and its test accounts."""

import ssl
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from twinseal.config import Address, HostPort, RelativePath, Settings
from twinseal.directory.settings import PinSettings
from twinseal.errors import TwinsealError
from twinseal.keys.files import load_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Scheme

_Ip = Annotated[str, AfterValidator(lambda text: str(IPv4Address(text.strip())))]


def get_target_path(testbed_directory: Path) -> Path:
    return testbed_directory / "clients" / "target.toml"


class Account(Settings):
    address: Address
    login: str | None = None
    password: str = Field(repr=False)
    key: RelativePath

    @cached_property
    def keyring(self) -> Keyring:
        return load_keyring(self.key)

    @property
    def scheme(self) -> Scheme | None:
        return self.keyring.current.public.scheme

    @model_validator(mode="after")
    def _check_key_owner(self) -> Self:
        try:
            name = self.keyring.current.public.name
        except OSError as error:
            raise ValueError(f"cannot read {self.key}: {error.strerror}") from None
        except TwinsealError as error:
            raise ValueError(str(error)) from None
        if name != self.address:
            raise ValueError(f"{self.key} is the key of {name}, not of {self.address}")
        return self


class Nodes(Settings):
    server: _Ip
    sender: _Ip
    reader: _Ip
    share_a_machine: bool = False
    sender_namespace: Path | None = None


class Target(Settings):
    submission: HostPort
    imap: HostPort
    keyserver: PinSettings
    senders: list[Account] = Field(alias="sender", min_length=1)
    recipients: list[Account] = Field(alias="recipient", min_length=1)
    subaddresses: bool = True
    gateway_metrics: list[HostPort] = Field(default=[])
    keyserver_metrics: list[HostPort] = Field(default=[])
    testbed: Nodes | None = None

    @model_validator(mode="after")
    def _check_unique_recipients(self) -> Self:
        if len({each.address for each in self.recipients}) < len(self.recipients):
            raise ValueError("a recipient is listed twice")
        return self

    @property
    def has_imaps(self) -> bool:
        """Port 993 uses implicit TLS; other ports use STARTTLS (RFC 8314 section 3.2)."""
        return self.imap.port == 993

    @property
    def has_plaintext_imap(self) -> bool:
        """On a shared machine, Dovecot's 4 KB TLS records would use a third of all CPU time."""
        return bool(self.testbed and self.testbed.share_a_machine)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.keyserver.load_pin().ca)

    def get_sender(self, scheme: Scheme) -> Account:
        """Prefer a sender with a `scheme` key: the add-on also seals to the sender's key."""
        return next((each for each in self.senders if each.scheme is scheme), self.senders[0])

    def get_recipients(self, scheme: Scheme) -> list[Account]:
        return [each for each in self.recipients if each.scheme is scheme]
