"""Runs the services of docker-compose.yml as it specifies."""

import imaplib
import itertools
import json
import os
import quopri
import re
import resource
import signal
import smtplib
import ssl
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pytest

from support.compose import create_project
from support.internet import send_from_host
from support.keys import make_key, save_key
from support.machine import CHECKOUT
from support.mail import (
    build_sample_message,
    contains_secret,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
)
from support.programs import run_twinseal
from support.sandbox import ALICE, BOB, ERIN, FAY, wait_until
from support.tracking import check_deferral_and_retry
from twinseal.mail.maildir import list_message_files
from twinseal_loadtest.testbed.network import enter_namespace

VARIABLES = {"TWINSEAL_DOMAIN": "A.test", "TWINSEAL_WITHOUT_KEY": "Refuse"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The project has hosts for the cluster profile too, which only the last test starts."""
    with create_project(tmp_path_factory.mktemp("compose"), "cluster", **VARIABLES) as project:
        cluster, project.services = project.services, project.services.copy()
        for name in [name for name, each in cluster.items() if each.get("profiles") == ["cluster"]]:
            del project.services[name]
        project.cluster = cluster
        project.cpu_count = 2  # for the first start, so that workers run in confinement too
        project.start_services()
        project.cpu_count = 1
        project.internet.publish_zone(
            project.get_volume_path("site").joinpath("dns.txt").read_text()
        )
        project.internet.dns.records["mail.a.test", "A"] = project.hosts["exim"].address
        project.password = project.run_admin("users", "add", "Alice").split()[-1]
        yield project


def submit_message(project, message, *recipients):
    route = project.hosts["internet"], project.hosts["exim"].address, 587
    send_from_host(*route, message, *recipients, sender=ALICE, login=(ALICE, project.password))


def test_smoke_mail_script_passes(project):
    script = (CHECKOUT / "deploy/docker/smoke-mail.sh").read_bytes()
    assert "Verified" in project.run_admin("-s", entrypoint=["sh"], stdin=script)
    assert " => smoke@a.test" in project["exim"].daemon.log.read_text()


def test_outbound_mail_is_sealed_or_bounced(project):
    project.run_admin("put", "pinned/fay.pub", stdin=make_key(FAY).public.text.encode())
    submit_message(project, build_sample_message(), FAY, ERIN)
    (sealed,) = wait_until(lambda: project.internet.get_messages(FAY))
    assert (open_bytes(sealed, make_key(FAY))[0], b"DKIM-Signature" in sealed) == (
        build_sample_message(),
        True,
    )
    (bounce,) = wait_until(lambda: list(project.get_volume_path("mail").glob("alice/new/*")))
    assert (b"no encryption key" in bounce.read_bytes(), project.internet.get_messages(ERIN)) == (
        True,
        [],
    )
    project.run_admin("delete", "pinned/fay.pub")
    assert list(project.get_volume_path("gateway-files").glob("pinned/*")) == []


def test_queue_lists_a_deferral_and_retries_it(project):
    def run_twinseal(*arguments):
        output = project.run_admin(*arguments)
        return output[output.index("{") : output.rindex("}") + 1]

    late = "late@c.test"
    project.run_admin("put", "pinned/late.pub", stdin=make_key(late).public.text.encode())
    submit = partial(submit_message, project, build_sample_message())
    check_deferral_and_retry(run_twinseal, project.internet, submit, late)
    project.run_admin("delete", "pinned/late.pub")


def test_sealed_mail_skips_the_hop_to_the_gateways_container(project):
    log = project.get_volume_path("exim-log") / "mainlog"
    sealed = seal_bytes(build_sample_message(), make_key(ALICE), make_key(FAY))
    recipients = (f"skip{number}@c.test" for number in itertools.count())

    def is_hop_skipped():
        submit_message(project, sealed, recipient := next(recipients))
        (delivered,) = wait_until(lambda: project.internet.get_messages(recipient))
        assert (delivered.endswith(sealed), b"DKIM-Signature" in delivered) == (True, True)
        return "A=twinseal:" not in wait_until(lambda: find_arrival(recipient))

    def find_arrival(recipient):
        text = log.read_text()
        match = re.search(rf"(\S+) => {recipient} R=internet", text)
        arrival = match and re.search(rf"{match[1]} <= .*", text)
        return arrival and arrival[0]

    wait_until(is_hop_skipped)  # under load, a precheck may time out


def test_services_get_only_their_secrets_and_invalid_config_is_rolled_back(project):
    def find_volumes_with_file(name):
        return {path.parent.name for path in project.directory.glob(f"volumes/*-files/{name}")}

    assert (
        find_volumes_with_file("gateway.key")
        == find_volumes_with_file("*.dkim.key")
        == {"gateway-files"}
    )
    assert (find_volumes_with_file("directory.secret"), find_volumes_with_file("ca.key")) == (
        {"keyserver-files"},
        set(),
    )
    original = project.get_volume_path("site").joinpath("gateway.toml").read_bytes()
    assert "pined_keys" in project.run_admin(
        "put", "gateway.toml", stdin=b"pined_keys = 1", expect=1
    )
    for volume in ("site", "gateway-files"):
        assert project.get_volume_path(volume).joinpath("gateway.toml").read_bytes() == original


@pytest.mark.slow
def test_an_added_domain_has_its_own_users(project):
    other_alice = "alice@second.example"
    project.run_admin("domains", "add", "Second.example")
    project.internet.publish_zone(project.get_volume_path("site").joinpath("dns.txt").read_text())
    for name in ("keyserver", "gateway", "exim"):
        project[name].stop()
        project[name].start()
        project[name].wait_until_healthy()
    password = project.run_admin("users", "add", other_alice).split()[-1]
    project.run_admin("put", "aliases", stdin=b"info@second.example: alice@second.example\n")
    assert other_alice in project.run_admin("users", "list")
    submit_message(project, build_sample_message(), "info@second.example")
    with pytest.raises(smtplib.SMTPRecipientsRefused, match="No such mailbox"):
        submit_message(project, build_sample_message(), "keyserver@second.example")
    wait_until(lambda: list(project.get_volume_path("mail").glob(f"{other_alice}/new/*")))
    with enter_namespace(project.hosts["internet"].namespace):
        client = imaplib.IMAP4_SSL(
            project.hosts["dovecot"].address, ssl_context=ssl._create_unverified_context()
        )
    with client:
        client.login(other_alice, password)
        client.select()
        assert contains_secret(client.fetch("1", "(RFC822)")[1][0][1])


def test_prometheus_scrapes_both_services(project):
    def get_target_health():
        reply = project["prometheus"].run_command(
            "-s", "localhost:9090/api/v1/targets", entrypoint=["curl"]
        )
        return {t["scrapeUrl"]: t["health"] for t in json.loads(reply)["data"]["activeTargets"]}

    expected = {f"http://{target}/metrics": "up" for target in ("gateway:9924", "keyserver:9925")}
    wait_until(lambda: get_target_health() == expected, 60)


@contextmanager
def shorten_alert_delays(project):
    """Reload Prometheus and Alertmanager with each of their delays set to one second."""
    paths = [*project.directory.glob("volumes/prometheus-files/*.yml")]
    paths += project.directory.glob("volumes/alertmanager-files/*.yml")
    originals = {path: path.read_text() for path in paths}

    def load_files(convert):
        for path, text in originals.items():
            path.write_text(convert(text))
        for name in ("alertmanager", "prometheus"):
            project[name].stop()
            project[name].start()

    delay = r"\b(for|(?:scrape|evaluation)_interval|group_wait): \w+"
    load_files(lambda text: re.sub(delay, r"\1: 1s", text))
    yield
    load_files(str)


@pytest.mark.slow
def test_the_postmaster_is_mailed_that_the_gateway_is_down(project):
    def has_alertmanager():
        url = "localhost:9090/api/v1/alertmanagers"
        reply = project["prometheus"].run_command("-s", url, entrypoint=["curl"], expect=None)
        return "alertmanager:9093" in reply[1] or time.sleep(0.5)

    def find_alerts():
        paths = project.get_volume_path("mail").glob("postmaster/new/*")
        texts = (quopri.decodestring(path.read_bytes()).decode("latin-1") for path in paths)
        return [each for each in texts if "Subject: [firing] TwinsealServiceDown" in each]

    with shorten_alert_delays(project):
        wait_until(has_alertmanager, 90)
        project["gateway"].stop()
        try:
            alert, *_ = wait_until(find_alerts, 180)
        finally:
            project["gateway"].start()
    project["gateway"].wait_until_healthy()
    assert "twinseal-gateway at gateway:9924 does not answer" in alert
    assert "Start it. Mail waits" in alert


def test_the_alertmanager_login_reaches_only_the_postmaster(project):
    route = project.hosts["internet"], project.hosts["exim"].address, 587
    secret = (project.get_volume_path("alertmanager-files") / "alerts.secret").read_text()
    options = {"sender": "postmaster@a.test", "login": ("alertmanager", secret)}
    for recipient in (ALICE, ERIN, "postmaster@c.test"):
        with pytest.raises(smtplib.SMTPRecipientsRefused, match="only to the postmaster"):
            send_from_host(*route, build_sample_message(), recipient, **options)
    options["login"] = "alertmanager", secret[::-1]
    with pytest.raises(smtplib.SMTPAuthenticationError):
        send_from_host(*route, build_sample_message(), "postmaster@a.test", **options)


@pytest.mark.slow
def test_the_mail_image_handles_large_mail_without_the_chart_packages(project):
    assert "No module named" in project["gateway"].run_command(
        "-c", "import matplotlib", entrypoint=["python"], expect=1
    )
    project.run_admin("users", "add", "large")
    # Above 32 MiB in one worker, the gateway imports NumPy.
    message = build_sample_message(to="large@a.test", body=generate_base64_lines(40_000_000))
    key = make_key("large@a.test")
    project.run_admin("put", "large.pub", stdin=key.public.text.encode())
    project.run_admin("keys", "import", "large.pub")
    submit_message(project, message, "large@a.test")
    (path,) = wait_until(lambda: list(project.get_volume_path("mail").glob("large/new/*")), 60)
    assert open_bytes(path.read_bytes(), key)[0] == message


def test_a_message_interrupted_by_a_stop_is_removed_and_queued_mail_is_kept(project):
    spool, exim = project.get_volume_path("exim-spool") / "input", project["exim"]
    project.run_admin("users", "add", "queued")
    queue_only = ["-C", "/srv/twinseal/exim.conf", "-odq", "-f", "<>", "queued@a.test"]
    with enter_namespace(project.hosts["internet"].namespace):
        client = smtplib.SMTP(exim.host.address, 25, "client.test")
    with closing(client):
        client.ehlo()
        client.mail(FAY)
        client.rcpt(ALICE)
        client.docmd("DATA")
        client.send(build_sample_message(body=generate_base64_lines(100_000)))
        (partial,) = wait_until(lambda: [p for p in spool.glob("*-D") if p.stat().st_size > 50_000])
        exim.stop(signal.SIGKILL)
    exim.run_command(*queue_only, entrypoint=["exim4"], stdin=build_sample_message())
    assert partial.exists()
    project.start_services("exim")
    assert not partial.exists()
    wait_until(lambda: list(project.get_volume_path("mail").glob("queued/new/*")))


def test_open_resumes_after_dovecot_renames_and_moves_messages(project, tmp_path, alice):
    password = project.run_admin("users", "add", "mover").split()[-1]
    maildir, expected = (
        project.get_volume_path("mail") / "mover",
        [build_sample_message(body=b"%d" % n) for n in range(3)],
    )
    save_key(alice, tmp_path / "key")
    command = ["open", "--key", tmp_path / "key", "-o", tmp_path / "out", maildir]
    with enter_namespace(project.hosts["internet"].namespace):
        address, context = project["dovecot"].host.address, ssl._create_unverified_context()
        client = imaplib.IMAP4_SSL(address, ssl_context=context, timeout=60)
    with client:
        time.sleep(1)  # Dovecot looks for a changed password file once a second
        client.login("mover@a.test", password)
        for message in expected:
            client.append("INBOX", None, None, seal_bytes(message, alice, alice))
        run_twinseal(*command)
        client.select()
        client.store("1", "+FLAGS", r"\Seen")
        assert client.uid("MOVE", "2", "Trash")[0] == "OK"
    assert run_twinseal(*command).stderr == "3 verified\n"
    assert sorted(path.read_bytes() for path in list_message_files(tmp_path / "out")) == expected
    assert len(list_message_files(tmp_path / "out/.Trash")) == 1


@pytest.mark.slow
def test_dovecot_holds_2000_connections(project):
    """400 users with five connections each, as Thunderbird opens, all with INBOX selected."""
    add_users = (
        "from pathlib import Path; from twinseal_deploy.site.users import Users\n"
        "for index in range(400): print(Users(Path.cwd(), 'a.test').add_user(f'user{index}'))"
    )
    passwords = project.run_admin("-c", add_users, entrypoint=["python"]).split()
    project.run_admin("users", "list")  # distributes the new logins
    dovecot, context = project["dovecot"], ssl._create_unverified_context()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    time.sleep(1)  # Dovecot looks for a changed password file once a second

    def open_session(index):
        with enter_namespace(project.hosts["internet"].namespace):
            client = imaplib.IMAP4_SSL(dovecot.host.address, ssl_context=context, timeout=60)
        stack.callback(client.shutdown)
        client.login(f"user{index % 400}@a.test", passwords[index % 400])
        assert client.select()[0] == "OK"
        return client

    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        clients = list(threads.map(open_session, range(2000)))
        assert {client.noop()[0] for client in clients} == {"OK"}
        log = dovecot.daemon.log.read_text()
    assert re.findall(r".*(?:Warning|Error|Fatal).*", log) == []


@pytest.mark.slow
def test_cluster_loses_no_mail_when_each_node_stops(project):
    bob, site = make_key(BOB), project.get_volume_path("site")
    project.run_admin("users", "add", BOB)
    (site / "bob.pub").write_text(bob.public.text)
    project.run_admin("keys", "import", "bob.pub")
    conf = site / "exim.conf"
    conf.write_text(conf.read_text().replace("F,10m,15s", "F,10m,1s"))
    project.switch_services(project.cluster, ["exim", "gateway", "keyserver"])
    assert (project.get_volume_path("keyserver-data") / "keyserver.db.moved").exists()

    inbox, numbers, done = (
        project.get_volume_path("mail") / "bob/new",
        itertools.count(),
        threading.Event(),
    )

    def send_until_done():
        """Each subaddress is a new look-up, so that no cache hides a key server's absence."""
        sent = []
        while not done.wait(0.3):
            number = next(numbers)
            sent.append(
                build_sample_message(
                    body=b"%d\r\n" % number + generate_base64_lines(30_000 * (number % 20))
                )
            )
            submit_message(project, sent[-1], f"bob+{number}@a.test")
        return sent

    def wait_for_deliveries():
        expected_count = len(os.listdir(inbox)) + 10
        wait_until(lambda: len(os.listdir(inbox)) >= expected_count, 90)

    stops = [("gateway", signal.SIGTERM), ("keyserver", signal.SIGKILL)]
    stops += [("gateway-2", signal.SIGKILL), ("keyserver-2", signal.SIGTERM)]
    with ThreadPoolExecutor(2) as threads:
        senders = [threads.submit(send_until_done) for _ in range(2)]
        try:
            wait_for_deliveries()
            wait_for_deliveries()
            assert all(b'"sealed"' in project[n].daemon.log.read_bytes() for n, _ in stops[::2])
            for name, signal_number in stops:
                project[name].stop(signal_number)
                wait_for_deliveries()
                project[name].start()
                project[name].wait_until_healthy()
        finally:
            done.set()
    sent = Counter(message for sender in senders for message in sender.result())

    def flush_queue():
        project["exim"].run_command("-C", "/srv/twinseal/exim.conf", "-qf", entrypoint=["exim4"])
        return not any(project.get_volume_path("exim-spool").glob("input/*-H"))

    wait_until(flush_queue, 60)
    sealed = [path.read_bytes() for path in inbox.iterdir()]
    arrived = Counter(open_bytes(each, bob)[0] for each in sealed)
    print(f"sent {sent.total()}, lost {(sent - arrived).total()}, twice {(arrived - sent).total()}")
    assert (arrived.keys(), any(map(contains_secret, sealed))) == (sent.keys(), False)
    log = (project.get_volume_path("exim-log") / "mainlog").read_text()
    # A star marks a connection that was verified for an earlier message.
    for line in re.findall(r".* => .* T=gateway .*", log):
        assert re.search(r"\]\* X=TLS| CV=yes", line), line
    assert "gateway-2:924 answers, has verified TLS" in project.run_admin("check", "--live")
