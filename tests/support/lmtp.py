"""A gateway process between a test's LMTP client and a stub of the MTA."""

import asyncio
import threading

from support.keys import make_key, save_key
from twinseal.keys.public import Kind
from twinseal_gateway.model import Reply
from twinseal_milter.smtp.server import SmtpService
from twinseal_sandbox.programs import TWINSEAL, Daemon, allocate_endpoint

SECRET = "s" * 30
LIMIT = 40_000_000
CONFIG = """\
domain_keys = ["gateway.key"]
pinned_keys = "pinned"
spool = "spool"
max_message_bytes = {limit}
lmtp = {{ address = "{lmtp}", secret_file = "secret" }}
reinject = {{ address = "{reinject}", secret_file = "secret" }}
"""


class StubNextHop:
    def __init__(self):
        self.endpoint = allocate_endpoint()
        self.reset()
        self.loop = asyncio.new_event_loop()
        service = SmtpService(
            self.deliver_message,
            2 * LIMIT,
            lambda _, password: password == self.password,
            self.rejections.get,
        )
        self.loop.run_until_complete(service.listen(self.endpoint))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    rejections = {"full@a.test": Reply(452, "4.2.2 Full"), "gone@a.test": Reply(550, "5.1.1 Gone")}  # noqa: RUF012

    def reset(self):
        self.reply_gate = threading.Event()
        self.reply_gate.set()
        self.received, self.password, self.reply = [], SECRET, Reply(250, "2.0.0 Taken")

    async def deliver_message(self, mail):
        with mail.spool:
            mail.spool.seek(0)
            self.received.append((mail.login, mail.recipients, mail.spool.read()))
        await asyncio.to_thread(self.reply_gate.wait)
        if self.reply is None:
            raise RuntimeError(self.received[-1][2])
        return [self.reply]


def create_gateway_process(directory, bob, settings, wrapper=()):
    hop, lmtp = StubNextHop(), allocate_endpoint()
    save_key(make_key("a.test", Kind.GATEWAY), directory / "gateway.key")
    for name in ("pinned", "spool"):
        (directory / name).mkdir()
    (directory / "pinned" / "bob.pub").write_text(bob.public.text)
    (directory / "secret").write_text(SECRET + "\r\n")
    text = settings + CONFIG.format(limit=LIMIT, lmtp=lmtp, reinject=hop.endpoint)
    (directory / "gateway.toml").write_text("\ufeff" + text, newline="\r\n")
    command = [*wrapper, *TWINSEAL, "gateway", "-c", directory / "gateway.toml"]
    return hop, lmtp, Daemon(command, lmtp, directory / "log")


def begin_transaction(lmtp, *recipients, options="AUTH=submitted:alice+40a.test"):
    lmtp.login("mta", SECRET)
    assert lmtp.docmd(f"MAIL FROM:<alice@a.test> {options}")[0] == 250
    assert [lmtp.rcpt(each)[0] for each in recipients] == [250] * len(recipients)


def send_bdat(lmtp, data, last=True, replies=1):
    lmtp.send(b"BDAT %d%s\r\n" % (len(data), b" LAST" * last) + data)
    return [lmtp.getreply()[0] for _ in range(replies)]
