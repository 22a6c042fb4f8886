import io
import shutil
import smtplib
import ssl

from support.keys import make_key
from support.mail import contains_secret
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.opening import open_message
from twinseal.trust import trust_keys
from twinseal_sandbox import polling

ALICE, BOB, CAROL, ERIN = "alice@a.test", "bob@a.test", "carol@b.test", "erin@c.test"
DAVE, FAY, LEE = "dave@c.test", "fay@c.test", "lee@a.test"
ALIASES = "team: bob@a.test, lee@a.test\nto-erin: erin@c.test\nto-fay: fay@c.test\n"


def wait_until(condition, timeout=30):
    return polling.wait_until(
        condition, "the test's condition", timeout, interval=0.005, max_interval=0.1
    )


def connect_smtp(sandbox, port="submission", login=None, domain="a.test"):
    client = smtplib.SMTP(*getattr(sandbox.sites[domain], port), "client.test", timeout=30)
    if login:
        client.starttls(context=ssl.create_default_context(cafile=sandbox.ca))
        client.login(login, sandbox.users[login].password)
    client.ehlo()
    return client


def wait_until_queues_empty(sandbox):
    for mta in [*sandbox.mtas.values()] * 2:
        mta.wait_until_idle()


def read_inbox(sandbox, address):
    wait_until_queues_empty(sandbox)
    name, _, domain = address.partition("@")
    return [path.read_bytes() for path in sandbox.sites[domain].get_maildir(name).glob("new/*")]


def empty_mailboxes(sandbox):
    wait_until_queues_empty(sandbox)
    for site in sandbox.sites.values():
        for path in site.directory.glob("mail/*/new/*"):
            path.unlink()


def open_as_user(sandbox, address, sealed):
    gateway = load_public_key(sandbox.sites["a.test"].directory / "gateway.key.pub")
    keys, plain = load_keyring(sandbox.users[address].key).keys, io.BytesIO()
    opened = open_message(io.BytesIO(sealed), plain, keys, trust_keys([gateway]))
    return plain.getvalue(), opened.verdict.verified


def pin_key(sandbox, key):
    staged = sandbox.directory / "staged.pub"
    staged.write_text(key.public.text)
    shutil.move(staged, sandbox.sites["a.test"].directory / "pinned" / f"{key.public.name}.pub")


def seed_sandbox(sandbox):
    """Add aliases, a local user with no key, and an external user with a pinned key."""
    (sandbox.sites["a.test"].directory / "aliases").write_text(ALIASES)
    for address in (FAY, LEE):
        sandbox.add_user(address)
    pin_key(sandbox, make_key(FAY))
    return sandbox


def check_sandbox_logs(sandbox):
    """Fixture body: empty the mailboxes before the test; assert no secret is logged after."""
    empty_mailboxes(sandbox)
    yield sandbox
    for site in sandbox.sites.values():
        assert not (site.directory / "log" / "paniclog").exists()
        for log in (site.directory / "log").iterdir():
            assert not contains_secret(log.read_bytes()), log
