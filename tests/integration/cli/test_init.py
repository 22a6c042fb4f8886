import json
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from support.programs import require_program, run_expecting_error, run_on_terminal, run_twinseal
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.keys.public import format_fingerprint
from twinseal_deploy.site.model import Site
from twinseal_deploy.tls.certificates import make_authority, make_server_certificate
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox.account import chown_to_server_account
from twinseal_sandbox.programs import TWINSEAL, Daemon, allocate_endpoint
from twinseal_sandbox.servers.exim import Exim


def write_tls_files(hostname):
    authority = make_authority([hostname])
    server = make_server_certificate(authority, hostname)
    files = {"cert": server.certificate_pem, "key": server.key_pem, "ca": authority.certificate_pem}
    for name, text in files.items():
        Path(name).write_text(text)
    return [part for name in files for part in (f"--tls-{name}", name)]


@pytest.mark.parametrize("certificate", ["made", pytest.param("given", marks=pytest.mark.slow)])
def test_init_writes_a_consistent_site_that_starts(working_directory, certificate):
    endpoint = allocate_endpoint()
    options = ["--hostname", "localhost", *write_tls_files("localhost")] * (certificate == "given")
    result = run_twinseal("init", "site", "--domain", "Bücher.test", "--listen", endpoint, *options)
    secrets = [
        *Path("site").glob("*.secret"),
        *map(Path("site").joinpath, ("gateway.key", "admin.token")),
    ]
    assert {path.stat().st_mode & 0o777 for path in [*secrets, Path("site/data/keyserver.db")]} == {
        0o600
    }
    fingerprint = ServiceSettings.load(Path("site/gateway.toml")).keyserver.fingerprint
    assert format_fingerprint(fingerprint) in result.stdout.decode()
    assert fingerprint in json.dumps(json.loads(Path("site/policies.json").read_text()))

    config = Path("site/keyserver.toml")
    config.write_text(config.read_text().replace("127.0.0.1:9925", str(allocate_endpoint())))
    daemon = Daemon([*TWINSEAL, "keyserver"], endpoint, working_directory / "log", cwd="site")
    daemon.start()
    try:
        assert b"xn--bcher-kva.test" in run_twinseal("keys", "list", cwd="site").stdout
        assert b"current" in run_twinseal("keys", "status", "--key", "site/gateway.key").stdout
    finally:
        daemon.stop()
    assert "nothing is overwritten" in run_expecting_error("init", "site", "--domain", "a.test")


def test_init_and_renew_split_a_combined_pem_and_keep_the_key_private():
    options = write_tls_files("mail.a.test")
    Path("both").write_text(Path("key").read_text() + Path("cert").read_text())
    options += ["--tls-cert", "both", "--tls-key", "both"]
    for command in (["init", "site", "--domain", "a.test"], ["renew", "--site", "site"]):
        run_twinseal(*command, *options)
        assert Path("site/tls.crt").read_text() == Path("cert").read_text()
        assert Path("site/tls.key").lstat().st_mode & 0o777 == 0o600


def test_renew_keeps_the_private_ca_unless_the_new_certificate_is_trusted():
    options = write_tls_files("mail.a.test")
    run_twinseal("init", "site", "--domain", "a.test")
    expected = {path: path.read_bytes() for path in Path("site").glob("*.*")}
    assert "as --tls-ca" in run_expecting_error("renew", "--site", "site", *options[:-2])
    assert {path: path.read_bytes() for path in expected} == expected
    run_twinseal("renew", "--site", "site", *options)
    assert not Path("site/ca.key").exists()


def test_exim_accepts_the_production_configuration():
    with tempfile.TemporaryDirectory() as name:
        exim = Exim(require_program("exim4", "exim"), Site(Path(name), "a.test", "mail.a.test"))
        chown_to_server_account(Path(name))
        assert "driver = dnslookup" in exim.run_command("-bP", "router", "internet")


def test_init_writes_nothing_for_invalid_options():
    options = ["init", "site", "--domain", "a.test", *write_tls_files("other.test")]
    assert "other.test" in run_expecting_error(*options)
    assert "its own key" in run_expecting_error(*options, "--tls-key", "alice.key")
    assert "both" in run_expecting_error(*options[:6], expect=2)
    assert "not a domain" in run_expecting_error("init", "site", "--domain", "a b", expect=2)
    assert "plainer name" in run_expecting_error("init", "${run{x}}", "--domain", "a.test")
    assert not Path("site").exists()


def query_recovery_keys(site):
    with closing(sqlite3.connect(f"{site}/data/keyserver.db")) as database:
        return database.execute("SELECT fingerprint FROM keys WHERE kind = 'recovery'").fetchall()


def test_init_prompts_on_a_terminal_and_uses_safe_defaults_otherwise():
    answers = ["", "TLS", "y", "", "y", "recovery.key", "words", "words"]
    output = run_on_terminal("init", "asked", "--domain", "a.test", answers=answers)
    assert (output.count("plain): "), output.count("[y/n]: ")) == (2, 3)
    key = load_keyring(Path("recovery.key"), lambda: "words").current.public
    run_twinseal("init", "quiet", "--domain", "a.test")
    run_twinseal("init", "given", "--domain", "a.test", "--recovery", "recovery.key.pub")
    for site, rule, keys in (("asked", "tls", 1), ("quiet", "refuse", 0), ("given", "refuse", 1)):
        assert (
            ServiceSettings.load(Path(site, "gateway.toml")).default_rules[-1].without_key == rule
        )
        assert query_recovery_keys(site) == [(key.fingerprint,)] * keys
        links = KeyServerSettings.load(Path(site, "keyserver.toml")).links
        assert (links and links.directory) == (
            Path("asked/data/links").resolve() if site == "asked" else None
        )
    other = ("init", "site", "--domain", "b.test")
    assert "keygen b.test --kind recovery" in run_expecting_error(
        *other, "--recovery", "recovery.key.pub"
    )
    assert "not in b.test" in run_expecting_error(*other, "--pilot", "alice@a.test")
    assert not Path("site").exists()


@pytest.mark.parametrize("mta", ["exim", "debian-exim", "postfix"])
def test_explain_applies_pilot_users_and_appended_rules(mta):
    options = ["--mta", mta, "--pilot", "Alice@a.test", "--without-key", "tls"]
    run_twinseal("init", "site", "--domain", "a.test", *options)
    config = Path("site/gateway.toml")
    text = re.sub(r"(?s)\[(keyserver|openpgp)\].*?\n\n", "", config.read_text())
    config.write_text(text + '[[rule]]\nto = "bank.test"\nwithout_key = "refuse"\n')

    def get_outcomes(sender, *flags):
        output = run_twinseal(
            "explain", "-c", config, sender, "x@c.test", "x@bank.test", *flags
        ).stdout
        return re.findall(r"Outcome: +(\w+)", output.decode())

    assert get_outcomes("alice@a.test") == ["tls", "refuse"]
    assert get_outcomes("bob@a.test") == ["plain", "plain"]
    assert get_outcomes("bob@a.test", "--demand") == ["refuse", "refuse"]

    config.write_text(config.read_text() + '[[rule]]\nto = "ceo@bank.test"\naccept = "own-key"\n')
    assert (
        "rule 2 can never apply, as rule 1" in run_twinseal("check", "-c", config, expect=1).stderr
    )


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_explain_shows_a_saved_messages_matches_for_each_recipient(prefix):
    run_twinseal("init", "site", "--domain", "a.test", "--without-key", "tls")
    config = Path("site/gateway.toml")
    text = re.sub(r"(?s)\[(keyserver|openpgp)\].*?\n\n", "", config.read_text())
    example = re.search(r"(?s)# \[\[content_rule.*?\n\n", text)[0].replace("# ", "")
    config.write_text(text + example)
    header = b"From: alice@a.test\nTo: Erin <erin@c.test>\nCc: lee@a.test\n\n"
    Path("saved.eml").write_bytes(prefix + header + b"DE89 3704 0044 0532 0130 00\n")
    command = ("explain", "-c", config, "--message", "saved.eml")
    rows = re.findall(r"(?:To|Match|Outcome): +([^:\n]+)", run_twinseal(*command).stdout.decode())
    assert rows == [
        *("erin@c.test", 'content rule "payment data" (encrypt)', "refuse"),
        *("lee@a.test", "none", "local"),
    ]
    Path("saved.eml").write_bytes(b"From: alice@a.test\n\nLunch?\n")
    assert "has no To address" in run_twinseal(*command, expect=2).stderr
    assert b"tls: sent" in run_twinseal(*command, "alice@a.test", "erin@c.test").stdout


@pytest.mark.parametrize("mta", ["exim", "debian-exim", "postfix"])
def test_init_takes_several_domains(mta):
    domains = ["--domain", "a.test", "--domain", "Bücher.test", "--domain", "A.test"]
    run_twinseal("init", "site", "--mta", mta, *domains)
    expected = ["a.test", "xn--bcher-kva.test"]
    assert run_twinseal("domains", "list", "--site", "site").stdout.decode().split() == expected
    settings = ServiceSettings.load(Path("site/gateway.toml"))
    assert [each.domain for each in settings.dkim.sign] == sorted(expected * 2)
    assert settings.coverage == (["*"] if mta == "exim" else [f"*@{each}" for each in expected])
    assert f"twinseal-rsa._domainkey.{expected[1]}." in Path("site/dns.txt").read_text()
    assert f"{expected[1]}.gateway.key" in Path("site/systemd/tmpfiles.conf").read_text()
    assert b"up to date" in run_twinseal("upgrade", "--site", "site").stdout
    assert "already a domain" in run_expecting_error("domains", "add", "a.test", "--site", "site")


def test_init_post_quantum_site_has_no_weaker_key():
    init = ["init", "site", "--domain", "a.test", "--scheme", "post-quantum", "--recovery"]
    for scheme in ("hybrid", "post-quantum"):
        options = ["--kind", "recovery", "--scheme", scheme, "--no-passphrase"]
        run_twinseal("keygen", "a.test", "-o", scheme, *options)
    assert "would weaken" in run_expecting_error(*init, "hybrid.pub")
    run_twinseal(*init, "post-quantum.pub")
    assert load_public_key(Path("site/gateway.key.pub")).scheme == "post-quantum"
    policies = json.loads(Path("site/policies.json").read_text())["policies"]
    assert policies["3rdparty"]["Extensions"]["addon@twinseal"]["scheme"] == "post-quantum"
