"""An HTTP client for the console, and a real OpenID Connect provider."""

import json
import ssl
import subprocess
from pathlib import Path

import httpx2
import lxml.html
from starlette.testclient import TestClient

from support.programs import require_program
from twinseal_keyserver.console.app import create_console_app
from twinseal_sandbox.drivers.thunderbird.desktop import ADDON_DIRECTORY
from twinseal_sandbox.programs import Daemon

CLIENT_SECRET = "the-secret-of-the-console-client"


def get_text(response, path="//main"):
    """The text of the elements that the XPath `path` selects, with single spaces."""
    elements = lxml.html.fromstring(response.text.replace("<wbr>", "")).xpath(path)
    return " ".join(" ".join(text for each in elements for text in each.itertext()).split())


def get_alert(response):
    return get_text(response, "//*[@role='alert']")


def list_column(response, number=1):
    rows = lxml.html.fromstring(response.text).xpath(f"//tbody/tr/*[{number}]")
    return [" ".join(" ".join(each.itertext()).split()) for each in rows]


def find_next_url(response):
    return next(iter(lxml.html.fromstring(response.text).xpath("//a[@rel='next']/@href")), None)


def find_csrf_token(response):
    return lxml.html.fromstring(response.text).xpath("//input[@name='csrf_token']/@value")[0]


class ConsoleClient:
    def __init__(self, http):
        self.http, self.csrf_token = http, ""

    @classmethod
    def connect(cls, url, ca_file, local_address="127.0.0.1"):
        tls = ssl.create_default_context(cafile=ca_file)
        transport = httpx2.HTTPTransport(verify=tls, local_address=local_address)
        options = {"follow_redirects": True, "timeout": 120, "trust_env": False}
        return cls(httpx2.Client(base_url=url, transport=transport, **options))

    @classmethod
    def start_in_process(cls, server):
        """Return a client of a console on `server`, signed in as its admin."""
        client = cls(TestClient(create_console_app(server), "https://console.test"))
        client.sign_in(server.settings.admins["admin"])
        return client

    def sign_in(self, token, target="/people"):
        self.csrf_token = find_csrf_token(self.http.get("/sign-in"))
        response = self.post_form("/sign-in", token=token, next=target)
        self.csrf_token = find_csrf_token(response)
        return response

    def get_page(self, path, **query):
        return self.http.get(path, params=query or None)

    def post_form(self, path, files=None, **fields):
        return self.http.post(path, data={"csrf_token": self.csrf_token} | fields, files=files)


def create_provider(endpoint, site_directory, redirect_uri, accounts):
    """oidc-provider, with the site's TLS certificate. `accounts` maps each login to its claims."""
    require_program("npm")
    make = ["make", "--silent", "-C", ADDON_DIRECTORY, "node_modules/.package-lock.json"]
    subprocess.run(make, check=True)
    client = {"client_id": "console", "client_secret": CLIENT_SECRET}
    settings = {
        "packageFile": str(ADDON_DIRECTORY / "package.json"),
        "issuer": f"https://localhost:{endpoint.port}",
        "certificate": str(site_directory / "tls.crt"),
        "key": str(site_directory / "tls.key"),
        "client": client | {"redirect_uris": [redirect_uri]},
        "accounts": accounts,
    }
    script = Path(__file__).with_name("oidc_provider.mjs")
    command = [require_program("node"), script, json.dumps(settings)]
    return Daemon(command, endpoint, site_directory / "provider.log")
