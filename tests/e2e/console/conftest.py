"""One sandbox with Exim, whose key server also has the domain d.test, and one Chromium."""

import itertools
import json
import shutil
from contextlib import ExitStack

import pytest
import tomlkit

from support.console import CLIENT_SECRET, ConsoleClient, create_provider
from support.keyserver import make_fast_key
from support.programs import require_sandbox_programs
from support.reader import launch_browser
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.sandbox import Sandbox

GRANTS = {
    "helpdesk": {"role": "helpdesk"},
    "a-helpdesk": {"role": "helpdesk", "domains": ["a.test"]},
    "d-admin": {"role": "admin", "domains": ["d.test"]},
}
ACCOUNTS = {
    "ada": {"email": "Ada@a.test", "email_verified": True, "groups": ["staff", "mail-admins"]},
    "hugo": {"email": "hugo@a.test", "email_verified": True},
    "unverified": {"email": "hugo@a.test", "email_verified": False},
    "visitor": {"groups": ["staff"]},
}
RULES = """
[[rule]]
name = "auditors <b>"
to = "erin@c.test"
without_key = "code"
link_bytes = 100000

[[rule]]
name = "subsidiary"
from = "d.test"
subject = "visible"

[[content_rule]]
name = "payment data"
detect = "credit-card"
action = "refuse"
"""
_numbers = itertools.count()


class ConsoleSandbox(Sandbox):
    def _start_services(self, is_new):
        directory, self.provider = self.home.directory, allocate_endpoint()
        self.url = f"https://{self.home.console}"
        self.tokens = {name: f"the-token-of-the-{name}" for name in GRANTS}
        self.tokens["admin"] = (directory / "admin.token").read_text().strip()
        for name, secret in (self.tokens | {"oidc": CLIENT_SECRET}).items():
            (directory / f"{name}.token").write_text(secret)
        config = tomlkit.parse((directory / "keyserver.toml").read_text()).unwrap()
        config["domains"].append("d.test")
        config["console"] |= {
            "url": self.url,
            "token": [{"name": n, "token_file": f"{n}.token"} | g for n, g in GRANTS.items()],
            "oidc": {
                "issuer": f"https://localhost:{self.provider.port}",
                "client_id": "console",
                "client_secret_file": "oidc.token",
                "ca_file": "ca.crt",
                "grant": [
                    {"group": "mail-admins", "role": "admin"},
                    {"email": "hugo@a.test", "role": "helpdesk", "domains": ["a.test"]},
                ],
            },
        }
        (directory / "keyserver.toml").write_text(tomlkit.dumps(config))
        with (directory / "gateway.toml").open("a") as file:
            file.write(RULES)
        shutil.copy(directory / "outcomes.secret", self.sites["b.test"].directory)
        super()._start_services(is_new)

    def read_description(self):
        return json.loads((self.directory / "sandbox.json").read_text())

    def import_person(self, domain="a.test", name="", **claims):
        """Publish a key for a new address."""
        key = make_fast_key(name or f"person{next(_numbers)}@{domain}", **claims)
        list(self.create_admin_client().import_keys([key.public]))
        return key.public

    def list_actions(self, name=None, **filters):
        entries = self.create_admin_client().list_audit_entries(name, **filters)
        return [(each["actor"], each["action"]) for each in entries]


@pytest.fixture(scope="package")
def sandbox(tmp_path_factory):
    require_sandbox_programs("exim")
    directory = tmp_path_factory.mktemp("console")
    with ConsoleSandbox(directory, use_exim=True, use_dovecot=False) as running:
        yield running
        assert "Traceback" not in running.keyservers["a.test"].log.read_text()


@pytest.fixture(scope="package")
def provider(sandbox):
    callback = f"{sandbox.url}/oidc/callback"
    daemon = create_provider(sandbox.provider, sandbox.home.directory, callback, ACCOUNTS)
    daemon.start()
    yield daemon
    daemon.stop()


@pytest.fixture
def connect(sandbox):
    """A function that returns a client, signed in with the token of `name` if that is given."""
    with ExitStack() as stack:

        def create_client(name=None, **options):
            client = ConsoleClient.connect(sandbox.url, sandbox.ca, **options)
            stack.callback(client.http.close)
            if name:
                assert client.sign_in(sandbox.tokens[name]).url.path == "/people"
            return client

        yield create_client


@pytest.fixture
def admin(connect):
    return connect("admin")


@pytest.fixture(scope="package")
def browser():
    with launch_browser() as context:
        yield context


@pytest.fixture
def page(browser, sandbox):
    """A page with no cookies. It must break no CSP rule, and request nothing from another site."""
    browser.clear_cookies()
    messages, urls = [], []
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.on("console", lambda message: messages.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not [each for each in messages if "Content Security Policy" in each]
    origins = (f"{sandbox.url}/", f"https://localhost:{sandbox.provider.port}/")
    assert not [each for each in urls if not each.startswith(origins)]
