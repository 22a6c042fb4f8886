"""Reasons for rejecting a request. `api.errors` maps each to an HTTP status."""

from twinseal.errors import TwinsealError


class RequestError(TwinsealError):
    """A rejected request. Raising it inside a write transaction rolls the transaction back."""


class InvalidRequestError(RequestError):
    """A value in the request is well-formed but unacceptable."""


class ForbiddenError(RequestError):
    """The caller is not authenticated or not authorized for the action."""


class NotFoundError(RequestError):
    """The record that the request names does not exist."""


class ConflictError(RequestError):
    """The request conflicts with the stored state."""


class RateLimitError(RequestError):
    """An hourly limit has been reached."""


class UnavailableError(RequestError):
    """A dependency is temporarily unavailable, so the request may be retried."""


class GoneError(RequestError):
    """The link has expired or was withdrawn."""


class StoreFullError(RequestError):
    """The link store has no room within its quota or on its disk."""
