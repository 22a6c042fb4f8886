import io
from dataclasses import dataclass

from support.keys import make_key, save_key
from twinseal.keys.public import Kind
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import Envelope, Origin, RelayPermission, Reply
from twinseal_gateway.settings import GatewaySettings


@dataclass
class SentMessage:
    recipients: list
    sender: str
    permission: RelayPermission
    data: bytes
    treatment: str


class GatewayHarness:
    """A gateway for a.test, whose next hop accepts every copy."""

    def __init__(self, directory, pinned=(), **settings):
        self.key = make_key("a.test", Kind.GATEWAY)
        self.key_file = save_key(self.key, directory / "gateway.key")
        self.pinned = directory / "pinned"
        self.pinned.mkdir()
        for key in pinned:
            self.pin_key(key)
        files = {
            "domain_keys": [self.key_file],
            "pinned_keys": self.pinned,
            "cache": directory / "cache",
        }
        self.gateway = Gateway(GatewaySettings(**files | settings))
        self.sent = []
        self.next_hop = Reply(250, "OK")

    def pin_key(self, key):
        (self.pinned / f"{key.public.fingerprint}.pub").write_text(key.public.text)

    def relay_message(self, copy):
        pieces = []
        copy.write_to(pieces.extend)
        self.sent.append(
            SentMessage(
                list(copy.recipients),
                copy.sender,
                copy.permission,
                b"".join(pieces),
                copy.treatment,
            )
        )
        return dict.fromkeys(copy.recipients, self.next_hop)

    def send_message(
        self, message, *recipients, origin=Origin.SUBMITTED, sender="alice@a.test", login=None
    ):
        self.sent = []
        login = login or sender if origin is Origin.SUBMITTED else ""
        envelope = Envelope(origin, login, sender, recipients)
        self.results = self.gateway.process_message(
            envelope, io.BytesIO(message), self.relay_message
        )
        self.replies = [result.reply for result in self.results]
        return [reply.code for reply in self.replies]
