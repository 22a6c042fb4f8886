import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support.keyserver import expect_refusal, make_fast_key, run_key_server
from support.reader import launch_browser
from twinseal.directory.transport import Transport
from twinseal.keys.public import format_fingerprint
from twinseal_keyserver.web.addon import BUILT_ADDON


def test_admin_routes_require_the_token(server):
    paths = server.create_client().transport.get_json("/openapi.json")["paths"]
    routes = [(path, method) for path in paths if "admin" in path for method in paths[path]]
    assert len(routes) > 10
    for token in ("", "wrong"):
        transport = Transport(server.pin.url, server.pin.ca, token)
        for path, method in routes:
            with expect_refusal("token is wrong|Not authenticated"):
                transport.get_json(path) if method == "get" else transport.post_update(path, {})


def test_keyserver_rejects_plain_http(server):
    with pytest.raises(ConnectionError):
        urllib.request.urlopen(server.pin.url.replace("https", "http"), timeout=10)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.slow
def test_api_passes_schemathesis_checks(postgres, tmp_path, database):
    settings = {"database": postgres.create_database()} if database == "postgresql" else {}
    with run_key_server(tmp_path / "site", **settings) as server:
        server.enrol_new_key()
        # Boundary values fail validation before any query, so one backend covers them.
        run_schemathesis(server, tmp_path, "fuzzing" if settings else "coverage,fuzzing")
        # Schemathesis has the admin token and may have revoked any key, including the mailer's.
        assert server.enrol_new_key().public.certificate


def run_schemathesis(server, tmp_path, phases):
    token = (server.site_directory / "admin.token").read_text().strip()
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.pin.url}/openapi.json"),
        *(
            "--tls-verify",
            server.site_directory / "ca.crt",
            "--header",
            f"Authorization: Bearer {token}",
        ),
        *("--seed", "1", "--max-examples", "3", "--phases", f"examples,{phases}"),
        # No schema can say that a string must be a validly signed key.
        *("--exclude-checks", "positive_data_acceptance"),
        # This route would make the server connect to generated host names.
        *("--exclude-name", "POST /v1/admin/partners/additions"),
    ]
    configuration = "[checks.negative_data_rejection]\nexpected-statuses = ['4xx']\n"
    (tmp_path / "schemathesis.toml").write_text(configuration)  # its default leaves out 413
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_lookup_page_renders_each_key_status_in_a_browser(dedicated_server):
    person, revoked = dedicated_server.enrol_new_key(), dedicated_server.enrol_new_key()
    dedicated_server.create_owner(revoked).revoke_key("compromised")
    recovery = make_fast_key("a.test", kind="recovery", expires=None)
    with launch_browser() as context:
        page = context.new_page()
        page.set_viewport_size({"width": 380, "height": 760})
        page.goto(dedicated_server.pin.url)

        def submit_lookup(text):
            page.get_by_label("mail address").fill(text)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
            return page.inner_text("body")

        page_text = submit_lookup(f" {person.public.name.upper()} ")
        assert format_fingerprint(person.public.fingerprint) in page_text
        assert format_fingerprint(dedicated_server.pin.fingerprint) in page_text
        assert "Recovery" not in page_text
        assert ("add-on" in page_text) == BUILT_ADDON.exists()
        assert "gateway of a.test" in submit_lookup("nobody@a.test")
        assert "revoked as compromised" in submit_lookup(revoked.public.name)
        assert "does not answer for c.test" in submit_lookup("erin@c.test")
        assert "not a mail address" in submit_lookup('"><b id=injected>')
        assert '"<b id=injected>"@a.test' in submit_lookup('"<b id=injected>"@a.test')
        assert page.locator("#injected").count() == 0

        dedicated_server.admin.post_update("recovery", key=recovery.public.token)
        (dedicated_server.site_directory / "twinseal.xpi").write_bytes(b"PK")
        assert "Recovery is on" in submit_lookup(person.public.name)
        link = page.get_by_text("Download the Thunderbird add-on").evaluate("link => link.href")
    tls = ssl.create_default_context(cadata=dedicated_server.pin.ca)
    with urllib.request.urlopen(link, context=tls) as response:
        assert response.read() == b"PK"
