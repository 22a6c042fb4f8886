"""The request and the response of a report."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from twinseal.tracking.events import Event, LostEvents, Role, encode_event, sanitize_event_text

_MAX_TIME = 2**34


def _validate_event(event: Event) -> Event:
    if not (event.queue_id and 0 < event.time < _MAX_TIME and 0 <= event.last_time < _MAX_TIME):
        raise ValueError("an event needs a queue id, and a time in Unix seconds")
    return Event(*encode_event(event))


_Text = Annotated[str, AfterValidator(sanitize_event_text)]


class Report(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    reporter_id: _Text = Field(description="Unique to a gateway's process; a tracker's `node`.")
    node: _Text = Field(min_length=1)
    version: _Text = ""
    started: float = 0
    events: list[Annotated[Event, AfterValidator(_validate_event)]] = []
    lost: list[LostEvents] = []
    error: _Text = Field(default="", description="Why the reporter is not ready.")
    is_stopped: bool = False
    log_position: _Text | None = Field(default=None, description="Stored with the events.")
    lists_queue: bool = Field(default=False, description="Request `waiting_ids`.")
    proof: str = Field(default="", description="From a gateway. A tracker has a bearer token.")

    @property
    def role(self) -> Role:
        return Role.GATEWAY if self.proof else Role.MAIL_SERVER


class ReportResponse(BaseModel):
    """Only a tracker needs it."""

    since: float = Field(default=0, description="Earlier events need not be sent.")
    log_position: str = ""
    retry_ids: list[str] = []
    waiting_ids: list[str] = Field(default=[], description="What the store has in the queue.")
