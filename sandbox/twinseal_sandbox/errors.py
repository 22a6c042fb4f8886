"""The sandbox's exception."""

from twinseal.errors import TwinsealError


class SandboxError(TwinsealError):
    """A service is missing, has failed or has timed out."""
