"""Exim keeps mail and bounces through a gateway outage of any length."""

import re
from contextlib import contextmanager

import pytest

from support.compose import create_project
from support.exim_queue import backdate_messages, backdate_retry_records
from support.host import build_debian_exim_script, create_host, read_doc_commands
from support.internet import send_from_host
from support.mail import SECRET_BODY, build_sample_message
from support.sandbox import wait_until

ALICE, ERIN = "alice@example.org", "erin@c.test"
OUTAGE_DAYS = 400
DEBIAN_SETUP = build_debian_exim_script("example.org")
DEBIAN_SETUP += "useradd -m alice; echo 'postmaster: alice' >/etc/aliases\n"


class ComposeSite:
    spool_directory, exim = "/srv/twinseal/spool", ("exim4", "-C", "/srv/twinseal/exim.conf")

    def __init__(self, project):
        project.start_services(
            *sorted(project.services.keys() - {"admin", "alertmanager", "dovecot", "prometheus"})
        )
        project.run_admin("users", "add", ALICE)
        self.project, self.internet = project, project.internet
        self.mx = project.hosts["internet"], project.hosts["exim"].address, 25
        self.spool, self.inbox = (
            project.get_volume_path("exim-spool"),
            project.get_volume_path("mail") / "alice/new",
        )
        self.log = project.get_volume_path("exim-log") / "mainlog"
        self.reinject_secret = project.get_volume_path("exim-files") / "reinject.secret"
        self._gateways = [name for name in project.services if name.startswith("gateway")]

    def run_command(self, words, stdin=b""):
        return self.project["exim"].run_command(*words[1:], entrypoint=words[:1], stdin=stdin)

    @contextmanager
    def stop_gateways(self):
        for name in self._gateways:
            self.project[name].stop()
        yield
        for name in self._gateways:
            self.project[name].start()
        for name in self._gateways:
            self.project[name].wait_until_healthy()


class DebianSite:
    spool_directory, exim = "/var/spool/exim4", ("exim4",)

    def __init__(self, host):
        host.run_script(DEBIAN_SETUP)
        init, drop_ins = read_doc_commands("An existing Exim")
        for script in (
            f"{init.strip()} --without-key plain",
            *read_doc_commands("Starting the services"),
        ):
            host.run_script(script)
        host.run_script(drop_ins)
        self.host, self.internet = host, host.internet
        self.mx = host.hosts["internet"], host.address, 25
        self.spool = host.machine.get_path(self.spool_directory)
        self.inbox = host.machine.get_path("/home/alice/Maildir/new")
        self.log = host.machine.get_path("/var/log/exim4/mainlog")
        self.reinject_secret = host.machine.get_path("/srv/twinseal/reinject.secret")

    def run_command(self, words, stdin=b""):
        return self.host.machine.run_command(words, stdin=stdin)

    @contextmanager
    def stop_gateways(self):
        self.host.run_script("systemctl stop twinseal-gateway")
        yield
        self.host.run_script("systemctl start twinseal-gateway")


@pytest.fixture(
    scope="module",
    params=["compose", pytest.param("compose-cluster", marks=pytest.mark.slow), "debian"],
)
def site(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outage")
    if request.param == "debian":
        with create_host(directory) as host:
            yield DebianSite(host)
    else:
        variables = {"TWINSEAL_DOMAIN": "example.org", "TWINSEAL_WITHOUT_KEY": "plain"}
        with create_project(directory, *request.param.split("-")[1:], **variables) as project:
            yield ComposeSite(project)


def receive_until_deferred(site, sender):
    deferral_count = site.log.read_text().count(" == ")
    send_from_host(*site.mx, build_sample_message(ERIN, ALICE), ALICE, sender=sender)
    wait_until(lambda: len(re.findall(r" (?:==|\*\*) ", site.log.read_text())) > deferral_count)


@contextmanager
def refuse_reinjection(site):
    """The gateways run but cannot re-inject, so they defer each recipient."""
    with site.stop_gateways():  # to close their authenticated connections
        pass
    secret = site.reinject_secret.read_bytes()
    site.reinject_secret.write_bytes(b"another" + secret)
    yield
    site.reinject_secret.write_bytes(secret)


@pytest.mark.parametrize("outage", ["stopped", "deferring"])
def test_exim_keeps_mail_and_bounces_through_an_outage(site, outage):
    site.log.write_text("")
    site.internet.received.clear()
    for path in site.inbox.glob("*"):
        path.unlink()

    with site.stop_gateways() if outage == "stopped" else refuse_reinjection(site):
        receive_until_deferred(site, ERIN)
        receive_until_deferred(site, "")
        bounce = build_sample_message("Mailer-Daemon@example.org", ERIN)
        site.run_command([*site.exim, "-odi", "-f", "<>", ERIN], bounce)
        assert backdate_messages(site.spool, OUTAGE_DAYS) == 3
        assert backdate_retry_records(site.run_command, site.spool_directory, OUTAGE_DAYS)
        site.run_command([*site.exim, "-qf"])
        receive_until_deferred(site, ERIN)  # a new message meets the old retry records
        assert " ** " not in site.log.read_text()

    def flush_queue():
        site.run_command([*site.exim, "-qf"])
        return not any(site.spool.glob("input/*-H"))

    wait_until(flush_queue)
    assert sum(SECRET_BODY in path.read_bytes() for path in site.inbox.iterdir()) == 3
    assert sum(SECRET_BODY in message for message in site.internet.get_messages(ERIN)) == 1
    assert " ** " not in site.log.read_text()


def test_other_mail_still_times_out_after_days(site):
    for sender, destination in [(ALICE, ERIN), (ALICE, "mx.c.test"), ("<>", "mx.c.test")]:
        rule = site.run_command([*site.exim, "-f", sender, "-brt", destination])
        assert re.search(r"F,[45]d,6h; $", rule), rule
