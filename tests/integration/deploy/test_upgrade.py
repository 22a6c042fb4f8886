"""Upgrades sites that the first release's `init` wrote."""

import os
import re
import shutil
import smtplib
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.programs import skip_or_fail
from twinseal.config import ConfigError
from twinseal_cli.main import twinseal
from twinseal_deploy.runtime import containers
from twinseal_deploy.site import rendering
from twinseal_deploy.site.originals import load_originals
from twinseal_deploy.site.roles import ROLES, WORKING_DIRECTORIES
from twinseal_deploy.site.upgrade import apply_upgrade, plan_upgrade
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.tracker.settings import TrackerSettings
from twinseal_sandbox.programs import Daemon, allocate_endpoint

RELEASED_COMMIT = "6aabf93"
PACKAGE_DIRECTORIES = ("cli", "core", "deploy", "gateway", "keyserver", "milter")


@pytest.fixture(scope="module")
def released_python_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    command = ["git", "archive", RELEASED_COMMIT, *PACKAGE_DIRECTORIES]
    archive = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        skip_or_fail(f"commit {RELEASED_COMMIT} in the checkout")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
    return os.pathsep.join(str(directory / name) for name in PACKAGE_DIRECTORIES)


def run_released_command(python_path, *arguments):
    command = [sys.executable, "-m", "twinseal_cli", *arguments]
    environment = os.environ | {"PYTHONPATH": python_path}
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)


def init_released_site(python_path, site, options):
    run_released_command(python_path, "init", site, "--domain", "a.test", *options)


@pytest.fixture(scope="module")
def released_site_snapshot(released_python_path, tmp_path_factory):
    site = tmp_path_factory.mktemp("snapshot") / "site"
    init_released_site(released_python_path, site, [])
    return site.rename(site.with_name("snapshot"))


@pytest.fixture
def released_site(released_site_snapshot, monkeypatch):
    """A copy at the path that its files name, as the working directory."""
    site = shutil.copytree(released_site_snapshot, released_site_snapshot.with_name("site"))
    monkeypatch.chdir(site)
    yield site
    shutil.rmtree(site)


def run_command(*arguments, expect=0):
    """Run the command in this process, which saves its imports, and return all its output."""
    result = CliRunner().invoke(twinseal, [str(each) for each in arguments], standalone_mode=False)
    assert (result.exit_code or result.return_value or 0) == expect, (
        result.output or result.exception
    )
    return f"{result.output}{result.exception or ''}"


def read_mta_files(site):
    paths = [*site.glob("exim.conf"), *site.glob("*.cf"), *site.glob("conf.d/*/*_twinseal")]
    return {
        str(path.relative_to(site)): path.read_text().replace(str(site), "SITE") for path in paths
    }


def read_gateway_directives(site):
    """The unit's directives, as a set of each one's words."""
    text = (site / "systemd/twinseal-gateway.service").read_text().replace(str(site), "SITE")
    lines = re.findall(r"(?m)^(\w+)=(.*)", text)
    return {(name, word) for name, value in lines for word in value.split()}


@pytest.mark.parametrize(
    "options",
    [
        "--hostname mx.a.test --mail-service provider.test:26 --gateway g1.test --gateway g2.test",
        "--mta postfix --pilot alice@a.test",
        "--mta debian-exim --pilot alice@a.test --pilot bob@a.test",
    ],
)
def test_upgrade_output_matches_init_output(released_python_path, tmp_path, monkeypatch, options):
    old, new = tmp_path / "old", tmp_path / "new"
    init_released_site(released_python_path, old, options.split())
    run_command("init", new, "--domain", "a.test", *options.split())
    monkeypatch.chdir(old)
    released_files = read_mta_files(old)
    run_command("check")

    plan = run_command("upgrade", "--site", old)
    assert "Nothing was changed" in plan
    assert "Your edit" not in plan
    assert read_mta_files(old) == released_files != read_mta_files(new)
    run_command("upgrade", "--site", old, "--write")
    assert read_mta_files(old) == read_mta_files(new)
    assert read_gateway_directives(old) == read_gateway_directives(new)
    for site in (old, new):  # a recursive change of owner would lock Postfix out of the sockets
        assert 'Z "/var/spool/postfix/' not in (site / "systemd/tmpfiles.conf").read_text()
    assert "up to date" in run_command("upgrade", "--site", old)
    run_command("check")
    upgraded, expected = (tomllib.loads((e / "gateway.toml").read_text()) for e in (old, new))
    for name in ("coverage", "rule", "default_rule", "milter"):
        assert upgraded.get(name) == expected.get(name)
    consoles = [KeyServerSettings.load(each / "keyserver.toml").console for each in (old, new)]
    assert [str(each.listen) for each in consoles] == ["127.0.0.1:8444"] * 2
    tracker = TrackerSettings.load(old / "tracker.toml")
    assert KeyServerSettings.load(old / "keyserver.toml").tracking.secret == tracker.secret
    assert (old / "systemd/twinseal-tracker.service").exists()
    assert not (old / "tracking.secret").stat().st_mode & 0o007


RELAY_ROUTER = "# By contract.\nrelay:\n  driver = accept\n  transport = relay\n\n"
RELAY_TRANSPORT = "relay:\n  driver = smtp\n  hosts = <; relay.test\n\n"
DENY_STATEMENT = "  deny    senders = *@spam.test\n"
# Each edit of the released exim.conf, as the text to find and its replacement.
EXIM_EDITS = {
    "# CONTENT_CHECKS": "CONTENT_CHECKS",
    "local_domains = a.test": "local_domains = a.test : b.test",
    "[0.0.0.0]:MX_PORT": "[127.0.0.1]:MX_PORT ; [192.0.2.5]:MX_PORT",
    "recipients_max = 1000": "recipients_max = 200",
    "  .endif\n  accept\n": f"  .endif\n{DENY_STATEMENT}  accept\n",
    "\ninternet:\n": f"\n{RELAY_ROUTER}internet:\n",
    "begin transports\n\n": f"begin transports\n\n{RELAY_TRANSPORT}",
    "*  *  F,10m": "slow.test  *  F,14d,1h\n*  *  F,10m",
}


def edit_file(path, edits, **options):
    text = path.read_text()
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text, **options)


def test_upgrade_keeps_edits_and_the_old_file(released_site):
    config = released_site / "exim.conf"
    edit_file(config, EXIM_EDITS, newline="\r\n")
    edit_file(released_site / "dns.txt", {"p=none": "p=reject"})
    edited = config.read_bytes()
    with config.with_name("gateway.toml").open("a") as file:
        file.write('[[rule]]\nto = "bank.test"\naccept = "own-key"\n')
    assert "(everyone else)" in run_command("check", expect=1)
    assert 'rule 3: {"to": "bank.test", "accept": "own-key"}' in run_command("upgrade", "--write")
    run_command("check")
    text = config.read_text()
    for expected in (
        "\nCONTENT_CHECKS = SITE/content.acl\n",
        "local_domains = a.test : b.test\n",
        "<; [127.0.0.1]:MX_PORT ; [192.0.2.5]:MX_PORT ; ",
        "recipients_max = 200\n",
        f"  .include CONTENT_CHECKS\n  .endif\n{DENY_STATEMENT}  accept  acl = precheck",
        f"{RELAY_ROUTER}internet:",
        f"{RELAY_TRANSPORT}gateway:\n  driver = smtp\n  protocol = lmtp\n  hosts = <; 127.0.0.1\n",
        "slow.test  *  F,14d,1h\n*  *  F,10m",
    ):
        assert text.count(expected) == 1
    assert config.with_name("exim.conf.before-upgrade").read_bytes() == edited
    assert "p=reject" in (released_site / "dns.txt").read_text()
    unit = (released_site / "systemd/twinseal-exim.service").read_text()
    assert f'ExecStartPre="{sys.executable}" -m twinseal_deploy.runtime.exim_spool' in unit
    assert "up to date" in run_command("upgrade")

    config.write_bytes(edited)  # a rollback
    run_command("upgrade", "--write")
    assert config.read_text() == text


@pytest.mark.parametrize(
    "edit",
    [
        {"SITE/mail/$local_part_data": "/var/mail/$local_part_data"},
        {"\nmailboxes:": "\ncatch_all:\n  driver = redirect\n  data = bob\n\nmailboxes:"},
        {"recipients_max = 1000": "recipients_max = 1000\nfreeze_tell = bob"},
        {"\nlogin:": "\noutlook:\n  driver = plaintext\n  public_name = LOGIN\n\nlogin:"},
    ],
)
def test_conflicting_edit_stops_the_upgrade_until_it_is_dropped(released_site, edit):
    edit_file(config := released_site / "exim.conf", edit)
    edited = config.read_text()
    assert "CONFLICT" in run_command("upgrade", "--write", expect=1)
    assert config.read_text() == edited
    assert not [*released_site.glob("*.before-upgrade"), *released_site.glob("track*")]
    run_command("upgrade", "--write", "--drop-conflicts")
    assert [config.read_text()] == load_originals(released_site, "exim.conf")


def test_upgrade_names_a_file_that_is_not_utf8(released_site):
    edit_file(released_site / "exim.conf", {"# Exim": "# Jörg's Exim"}, encoding="latin-1")
    assert "exim.conf: not UTF-8" in run_command("upgrade", expect=1)


def test_upgrade_after_python_moves_keeps_edits(released_site, monkeypatch):
    run_command("upgrade", "--write")
    edit_file(
        config := released_site / "exim.conf", {"freeze_tell = postmaster": "freeze_tell = b"}
    )
    expected = config.read_text().replace(str(Path(sys.executable).resolve()), "/new/python")
    monkeypatch.setitem(rendering._TEMPLATES.globals, "base_python", "/new/python")
    run_command("upgrade", "--write")
    assert "/new/python" in expected
    assert config.read_text() == expected


@pytest.mark.parametrize(
    "deleted_patterns",
    [
        "gateway.key *.dkim.key outcomes.secret keyserver.toml directory.secret",  # Exim's host
        "gateway.key *.dkim.key lmtp.secret reinject.secret",  # a key server's
        "keyserver.toml directory.secret tls.key",  # a gateway's
    ],
)
def test_upgrade_needs_only_one_hosts_secrets(released_site, deleted_patterns):
    for pattern in deleted_patterns.split():
        for path in released_site.glob(pattern):
            path.unlink()
    run_command("upgrade", "--write")
    assert "acl = precheck" in (released_site / "exim.conf").read_text()
    assert "up to date" in run_command("upgrade")


def test_upgrade_after_dkim_rotation_leaves_dns_records(released_site):
    (released_site / "twinseal-rsa.dkim.key").rename(released_site / "second.dkim.key")
    edit_file(released_site / "gateway.toml", {"twinseal-rsa.dkim": "second.dkim"})
    assert "dns.txt" not in run_command("upgrade", "--write")
    run_command("check")


def test_released_backup_is_restored_and_upgraded(released_python_path, released_site, tmp_path):
    (passphrase := tmp_path / "passphrase").write_text("a long passphrase")
    options = [tmp_path / "site.backup", "--site", released_site, "--passphrase-file", passphrase]
    run_released_command(released_python_path, "backup", *options)
    paths = [path for path in released_site.glob("*") if path.is_file()]
    expected = {path: path.read_bytes() for path in paths}
    released_site.rename(tmp_path / "lost")
    run_command("restore", *options)
    assert {path: path.read_bytes() for path in paths} == expected
    run_command("upgrade", "--write", "--site", released_site)
    with closing(sqlite3.connect(released_site / "data/keyserver.db")) as database:
        assert ("a.test",) in database.execute("SELECT name FROM holders").fetchall()


def test_released_gateway_rejects_an_upgraded_exim(released_python_path, released_site):
    """It would approve every callout, and Exim would then file mail for unknown addresses."""
    endpoint, config = allocate_endpoint(), released_site / "released.toml"
    config.write_text(
        'domain_keys = ["gateway.key"]\npinned_keys = "pinned"\nworkers = 1\n'
        f'lmtp = {{ address = "{endpoint}", secret_file = "lmtp.secret" }}\n'
        f'reinject = {{ address = "{allocate_endpoint()}", secret_file = "reinject.secret" }}\n'
    )
    secret = (released_site / "lmtp.secret").read_text().strip()

    def log_in_as_exim():
        (login,) = re.findall(r"client_send = \^([^^]+)", (released_site / "exim.conf").read_text())
        with smtplib.LMTP(*endpoint, local_hostname="mail.a.test") as client:
            return client.login(login, secret)[0]

    command = [sys.executable, "-m", "twinseal_cli", "gateway", "--config", config]
    environment = os.environ | {"PYTHONPATH": released_python_path}
    gateway = Daemon(command, endpoint, released_site / "gateway.log", env=environment)
    gateway.start()
    try:
        assert log_in_as_exim() == 235
        run_command("upgrade", "--write")
        with pytest.raises(smtplib.SMTPAuthenticationError):
            log_in_as_exim()
    finally:
        gateway.stop()


def test_upgrade_keeps_edits_of_installed_drop_ins(released_python_path, tmp_path):
    site, exim = tmp_path / "site", tmp_path / "exim4"
    init_released_site(released_python_path, site, ["--mta", "debian-exim"])
    shutil.copytree(site / "conf.d", exim / "conf.d")
    name = "conf.d/transport/20_twinseal"
    edit_file(exim / name, {"final_timeout = 30m": "final_timeout = 1h"})
    apply_upgrade(plan_upgrade(site, exim))
    (original,) = load_originals(site, name)
    assert (
        (site / name).read_text() == original.replace("timeout = 30m", "timeout = 1h") != original
    )
    assert not plan_upgrade(site, exim).files
    shutil.copytree(site / "conf.d", exim / "conf.d", dirs_exist_ok=True)
    assert not plan_upgrade(site, exim).files


def test_upgrade_keeps_comments_and_rules_around_a_reformatted_pilot(
    released_python_path, tmp_path
):
    options = ["--mta", "postfix", "--pilot", "alice@a.test"]
    init_released_site(released_python_path, tmp_path / "site", options)
    config = tmp_path / "site/gateway.toml"
    text = config.read_text().replace(
        '["alice@a.test"]', "[\n  'alice@a.test',\n  'bob@a.test',\n]"
    )
    milters = "smtpd_milters = inet:127.0.0.1:8891,\n  unix:twinseal/milter\n"
    main_lines = config.with_name("postfix-main.cf")
    edit_file(main_lines, {"smtpd_milters = unix:twinseal/milter\n": milters})
    own_rule = '[[rule]]\nto = "bank.test" # by contract\naccept = "own-key"\n'
    config.write_text(f"\ufeff{text}\n{own_rule}", newline="\r\n")
    run_command("upgrade", "--site", config.parent, "--write")
    settings = tomllib.loads(upgraded := config.read_text())
    assert settings["coverage"] == ["alice@a.test", "bob@a.test"]
    assert settings["rule"] == [{"to": "bank.test", "accept": "own-key"}]
    assert [each["name"] for each in settings["default_rule"]] == [
        "automatic replies",
        "everyone else",
    ]
    assert own_rule in upgraded
    assert milters in main_lines.read_text()
    assert "Delete these two rules" not in upgraded


@pytest.fixture
def set_up_released_containers(released_python_path, tmp_path, monkeypatch):
    """Returns a function that runs the first release's Compose setup, and returns the site."""
    site, copies = tmp_path / "site", tmp_path / "copies"
    monkeypatch.setattr(containers, "SITE", site)
    monkeypatch.setattr(containers, "COPIES_DIRECTORY", copies)
    for role in (*ROLES, "alertmanager", "dovecot", "grafana", "postgres", "prometheus"):
        (copies / role).mkdir(parents=True)
    for name in set(WORKING_DIRECTORIES) - {"links"}:  # the released image has these
        (site / name).mkdir(parents=True)

    def run_setup(is_cluster):
        script = f"""
from pathlib import Path
from twinseal_deploy import containers
containers.SITE, containers.COPIES = Path("{site}"), Path("{copies}")
containers.set_up({{"TWINSEAL_DOMAIN": "a.test", "TWINSEAL_WITHOUT_KEY": "refuse"}})
{"containers.join_cluster()" * is_cluster}"""
        environment = os.environ | {"PYTHONPATH": released_python_path}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        return site

    return run_setup


def test_released_cluster_starts_with_its_files_unchanged(set_up_released_containers):
    site = set_up_released_containers(is_cluster=True)
    files = {path: path.read_text() for path in (site / "exim.conf", site / "prometheus.yml")}
    containers.join_cluster()
    assert {path: path.read_text() for path in files} == files


def test_released_site_joins_the_cluster_after_upgrade(set_up_released_containers):
    site = set_up_released_containers(is_cluster=False)
    with pytest.raises(ConfigError, match="upgrade --write"):
        containers.join_cluster()
    assert "postgresql" not in tomllib.loads((site / "keyserver.toml").read_text()).get(
        "database", ""
    )
    run_command("upgrade", "--site", site, "--write")
    containers.join_cluster()
    copies = containers.COPIES_DIRECTORY
    assert "gateway-2" in (copies / "exim/cluster.conf").read_text()
    assert {path.read_text().split('"')[1] for path in copies.glob("prometheus/targets/*")} == {
        "gateway:9924",
        "gateway-2:9924",
        "keyserver:9925",
        "keyserver-2:9925",
    }


def test_upgrade_keeps_an_edited_prometheus_config(set_up_released_containers):
    config = set_up_released_containers(is_cluster=False) / "prometheus.yml"
    config.write_text(edited := config.read_text() + "alerting: {}\n")
    run_command("upgrade", "--site", config.parent, "--write")
    assert config.read_text() == edited


def test_released_cluster_gains_alerting(set_up_released_containers):
    site = set_up_released_containers(is_cluster=True)
    original = (site / "prometheus.yml").read_text()
    run_command("upgrade", "--site", site, "--write")
    containers.set_up_site({"TWINSEAL_DOMAIN": "a.test", "TWINSEAL_WITHOUT_KEY": "refuse"})
    copies = containers.COPIES_DIRECTORY
    added = (copies / "prometheus/prometheus.yml").read_text().removeprefix(original)
    assert added.startswith("\nalerting:")
    assert "alertmanager:9093" in (copies / "prometheus/targets/alertmanager.yml").read_text()
    secrets = {(copies / role / "alerts.secret").read_text() for role in ("exim", "alertmanager")}
    assert secrets == {(site / "alerts.secret").read_text()}
