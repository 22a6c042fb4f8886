import tomllib

import pytest
from pydantic import ValidationError

from twinseal_keyserver.settings import KeyServerSettings

BASE = """\
domains = ["a.test"]
listen = "127.0.0.1:1"
behind_tls_proxy = true
directory_secret_file = "admin"
mail = { server = "127.0.0.1:1", sender = "keys@a.test", password_file = "admin" }
admins.admin = "admin"
[console]
"""
TOKEN = 'token = [{{ name = "desk", role = "Helpdesk", token_file = "{}", domains = {} }}]'
OIDC = 'oidc = {{ issuer = "{}", client_id = "c", client_secret_file = "desk", grant = [{}] }}'
URL, GRANT = 'url = "https://a.test"\n', '{ role = "admin", group = "g" }'


def load_console(directory, text):
    for name in ("admin", "desk"):
        (directory / name).write_text(name * 10)
    table = tomllib.loads(BASE + text)
    return KeyServerSettings.model_validate(table, context={"directory": directory}).console


def test_console_listens_on_loopback_by_default(tmp_path):
    console = load_console(tmp_path, TOKEN.format("desk", '["A.test"]'))
    assert (str(console.listen), console.tokens[0].domains) == ("127.0.0.1:8444", ["a.test"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('listen = "0.0.0.0:8444"', "unless there is .tls."),
        ('listen = "0.0.0.0:8444"\nbehind_tls_proxy = true', "must be a loopback address"),
        (TOKEN.format("desk", '["b.test"]'), "not one of the domains"),
        (TOKEN.format("desk", "[]"), "at least 1 item"),
        (TOKEN.format("admin", '["a.test"]'), "a token of its own"),
        (OIDC.format("https://id.test", GRANT), "needs url"),
        (URL + OIDC.format("http://id.test", GRANT), "starts with https"),
        (URL + OIDC.format("https://id.test", '{ role = "admin" }'), "exactly one of"),
        ('url = "https://a.test/console"', "no path"),
    ],
)
def test_unsafe_console_settings_are_rejected(tmp_path, text, cause):
    with pytest.raises(ValidationError, match=cause):
        load_console(tmp_path, text)
