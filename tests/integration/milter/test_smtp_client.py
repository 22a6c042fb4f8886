from contextlib import closing

import pytest

from support.lmtp import SECRET, StubNextHop
from twinseal_gateway.model import Reply
from twinseal_milter.smtp.client import Peer, SmtpClient


@pytest.mark.parametrize(("code", "connection_count"), [(250, 1), (451, 2), (552, 2)])
def test_connection_is_reused_only_after_an_accepted_message(monkeypatch, code, connection_count):
    hop, connections, connect = StubNextHop(), [], Peer.connect
    hop.reply = Reply(code, "Reply")
    monkeypatch.setattr(Peer, "connect", lambda peer: connections.append(peer) or connect(peer))
    with closing(SmtpClient(Peer(hop.endpoint, "login", SECRET))) as client:
        for _ in range(2):
            replies = client.send_message("a@a.test", ["b@a.test"], lambda write: write([b"\r\n"]))
            assert replies["b@a.test"].code == code
    assert len(connections) == connection_count
