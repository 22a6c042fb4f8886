"""Each bound of docs/reference/configuration.md: at it, just past it, and far past it."""

import ssl
import tomllib

import pytest
from pydantic import ValidationError

import settings_reference
from support.keys import make_key, save_key
from support.lmtp import SECRET
from support.memory_cap import MIB, limit_command_memory, pad_to_size, write_oversized_file
from support.programs import run_twinseal
from twinseal.config import ConfigError, format_validation_errors
from twinseal.directory.settings import PinSettings
from twinseal.keys.public import Kind
from twinseal_deploy.tls.certificates import make_authority
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings

GATEWAY = f"""\
domain_keys = ["gateway.key"]
lmtp = {{ address = "127.0.0.1:1", secret_file = "secret" }}
reinject = {{ address = "127.0.0.1:1", secret_file = "secret" }}
keyserver = {{ url = "https://127.0.0.1:1", fingerprint = "{"0" * 64}" }}
"""
KEY_SERVER = """\
domains = ["a.test"]
listen = "127.0.0.1:1"
behind_tls_proxy = true
directory_secret_file = "secret"
mail = { server = "127.0.0.1:1", sender = "keys@a.test", password_file = "secret" }
replies.server = "127.0.0.1:1"
reader_url = "https://127.0.0.1:1/read"
links.directory = "links"
ldap.preset = "openldap"
ldap.urls = ["ldaps://127.0.0.1:1"]
ldap.base_dn = "dc=a,dc=test"
"""
FILES = {ServiceSettings: GATEWAY, KeyServerSettings: KEY_SERVER}
# The minimum and maximum accepted values.
BOUNDS = [
    (ServiceSettings, "max_message_bytes", 1, None),
    (ServiceSettings, "max_messages", 1, None),
    (ServiceSettings, "openpgp.wkd_seconds", 1, 60),
    (ServiceSettings, "openpgp.wkd_port", 1, 65535),
    (ServiceSettings, "rule.link_bytes", 1, None),
    (ServiceSettings, "rule.link_days", 1, 365),
    (ServiceSettings, "smime.responder_seconds", 1, 60),
    (KeyServerSettings, "answer_seconds", 2, 600),
    (KeyServerSettings, "client_timeout_seconds", 1, 60),
    (KeyServerSettings, "lookups_per_client_hour", 1000, None),
    (KeyServerSettings, "code_seconds", 1, 86400),
    (KeyServerSettings, "console.idle_seconds", 1, 86400),
    (KeyServerSettings, "console.session_seconds", 1, 604800),
    (KeyServerSettings, "ldap.interval_seconds", 0, 604800),
    (KeyServerSettings, "ldap.page_size", 1, 1000),
    (KeyServerSettings, "ldap.timeout_seconds", 1, 600),
    (KeyServerSettings, "links.quota_bytes", 1, None),
    (KeyServerSettings, "replies.max_bytes", MIB, 500_000_000),
    (KeyServerSettings, "replies.per_code_hour", 1, None),
    (KeyServerSettings, "tracking.retention_days", 1, 3650),
    (KeyServerSettings, "mails_per_address_hour", 1, None),
    (KeyServerSettings, "mails_per_client_hour", 1, None),
    *((settings_class, "workers", 1, 256) for settings_class in FILES),
    *((settings_class, "stop_seconds", 0, 3600) for settings_class in FILES),
]


@pytest.fixture
def directory(tmp_path):
    save_key(make_key("a.test", Kind.GATEWAY), tmp_path / "gateway.key")
    (tmp_path / "secret").write_text(SECRET)
    return tmp_path


def get_invalid_fields(settings_class, directory, line):
    line = line.replace("rule.", "[[rule]]\n", 1) if line.startswith("rule.") else line
    try:
        settings_class.model_validate(
            tomllib.loads(FILES[settings_class] + line), context={"directory": directory}
        )
    except ValidationError as error:
        messages = format_validation_errors(error.errors())
        return [message.partition(":")[0].replace("rule[1]", "rule") for message in messages]
    return []


def test_bounds_cover_every_numeric_setting_in_reference():
    rows = [
        row.split(" | ")
        for row in settings_reference.render_page().splitlines()
        if row.startswith("| `")
    ]
    numbers = [row[0].strip("|` ") for row in rows if row[1].startswith(("integer", "number"))]
    assert sorted(numbers) == sorted(name for _, name, _, _ in BOUNDS)


@pytest.mark.parametrize(("settings_class", "name", "minimum", "maximum"), BOUNDS)
def test_numeric_setting_enforces_bounds(directory, settings_class, name, minimum, maximum):
    for value in (minimum, maximum or 2**63 - 1):
        assert get_invalid_fields(settings_class, directory, f"{name} = {value}") == []
    for value in (
        minimum - 1,
        -(2**63),
        "nan",
        "inf",
        *([maximum + 1, 10**100] if maximum else []),
    ):
        assert get_invalid_fields(settings_class, directory, f"{name} = {value}") == [name]


def test_endpoint_enforces_port_range(directory):
    def get_port_errors(port):
        return get_invalid_fields(ServiceSettings, directory, f'metrics = "127.0.0.1:{port}"')

    assert get_port_errors(1) == get_port_errors(65535) == []
    assert (
        get_port_errors(0) == get_port_errors(65536) == get_port_errors("9" * 5000) == ["metrics"]
    )


def test_secret_file_enforces_length_bounds(directory):
    secret_fields = ["lmtp.secret_file", "reinject.secret_file"]
    for length, invalid_fields in (
        (19, secret_fields),
        (20, []),
        (1000, []),
        (1001, secret_fields),
    ):
        (directory / "secret").write_text("s" * length)
        assert get_invalid_fields(ServiceSettings, directory, "") == invalid_fields


def test_check_rejects_oversized_referenced_files(directory):
    write_oversized_file(directory / "endless", b"-----BEGIN")
    text = GATEWAY.replace('url = "', 'ca_file = "endless", url = "') + (
        'openpgp.wkd_ca_file = "endless"\n'
        'dkim.sign = [{ domain = "a.test", selector = "s", key = "endless" }]\n'
    )
    assert [("4 MiB" in message) for message in run_check_command(directory, text)] == [True] * 3


def test_ca_file_must_contain_a_certificate(directory):
    invalid_fields = get_invalid_fields(
        ServiceSettings, directory, 'openpgp.wkd_ca_file = "secret"'
    )
    assert invalid_fields == ["openpgp.wkd_ca_file"]


def test_ca_file_accepts_bom_comments_and_crlf(directory):
    pem = make_authority(["a.test"]).certificate_pem
    (directory / "ca").write_text(f"\ufeff# Főtanúsítvány\n{pem}", newline="\r\n")
    pin = PinSettings(url="", fingerprint="0" * 64, ca_file=directory / "ca").load_pin()
    assert len(ssl.create_default_context(cadata=pin.ca).get_ca_certs()) == 1


def test_check_enforces_config_file_size_limit(directory):
    path, rule = (
        directory / "gateway.toml",
        "# {}\n[[rule]]\nto = 'u{}@c.test'\nsubject = 'visible'\n",
    )
    rules = "".join(rule.format("x" * 990, index) for index in range(4000))  # none is shadowed
    path.write_bytes(pad_to_size((GATEWAY + rules).encode(), b"#\n", 4 * MIB))
    assert path.stat().st_size == 4 * MIB
    assert run_check_command(directory, "", expect=0) == []
    write_oversized_file(path, GATEWAY.encode())
    assert ["4 MiB" in message for message in run_check_command(directory, "")] == [True]


def test_check_rejects_oversized_secret_and_certificate(directory):
    write_oversized_file(directory / "secret", b"s")
    text = GATEWAY.replace("lmtp = {", 'lmtp = { certificate = "secret",')
    assert len(run_check_command(directory, text)) == 3


@pytest.mark.parametrize(
    "line",
    ["workers = " + "9" * 5000, "a = " + "[" * 5000, 'spool = "~no9"'],
    ids=["digits", "nesting", "home"],
)
def test_load_reports_python_parse_errors_as_config_error(directory, line):
    (directory / "gateway.toml").write_text(GATEWAY + line)
    with pytest.raises(ConfigError, match=r"gateway\.toml"):
        ServiceSettings.load(directory / "gateway.toml")


def run_check_command(directory, text, expect=1):
    """Return the error lines of `twinseal check`, run under the memory limit."""
    if text:
        (directory / "gateway.toml").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        limit_command_memory(patch, "support.programs")
        return run_twinseal("check", cwd=directory, expect=expect).stderr.splitlines()
