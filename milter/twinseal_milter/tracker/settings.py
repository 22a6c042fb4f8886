"""The schema of tracker.toml."""

from typing import Literal, Self

from pydantic import Field, model_validator

from twinseal.config import Domain, RelativePath, SecretFromFile, Settings
from twinseal.directory.settings import PinSettings


class TrackerSettings(Settings):
    mta: Literal["exim", "postfix"]
    command: list[str] = Field(min_length=1)
    log: RelativePath | None = None
    domain: Domain | None = None
    name: str | None = Field(default=None, min_length=1, max_length=255)
    secret: SecretFromFile = Field(alias="secret_file", repr=False)
    keyserver: PinSettings

    @model_validator(mode="after")
    def _check_log(self) -> Self:
        if self.mta == "exim" and not self.log:
            raise ValueError("give `log`, the path of Exim's main log")
        return self
