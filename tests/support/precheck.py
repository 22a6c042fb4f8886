import io
from unittest.mock import patch

from twinseal_gateway.model import Envelope, Origin
from twinseal_gateway.precheck import plan_unchanged_delivery


def is_unchanged(harness, message, *recipients):
    """Whether a precheck approves the incoming `message`."""
    envelope = Envelope(Origin.INBOUND, "", "x@c.test", recipients)
    return plan_unchanged_delivery(harness.gateway, envelope, io.BytesIO(message)) is not None


def record_calls(owner, method_name):
    """A context manager that yields a mock, which calls the real method."""
    return patch.object(owner, method_name, autospec=True, side_effect=getattr(owner, method_name))
