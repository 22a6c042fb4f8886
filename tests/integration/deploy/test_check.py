"""How `twinseal check --live` interprets valid and invalid output of the mail server."""

import os

import pytest

from support.programs import require_program
from twinseal.config import ConfigError
from twinseal_deploy.check import postfix
from twinseal_deploy.check.exim import Exim
from twinseal_deploy.site.model import Site
from twinseal_sandbox.programs import DEBIAN_ROOT

TWINSEAL_MILTER = "unix:twinseal/milter"


def write_script(directory, text):
    (path := directory / "program").write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("exit 0", "did not report"),
        ("printf 'x\\377 = y'", "did not report"),
        ("exit 3", "failed: status 3"),
        ("echo no such file >&2; exit 1", "failed: no such file"),
    ],
)
def test_check_reports_unusable_program_output(tmp_path, text, cause):
    exim = Exim(program := write_script(tmp_path, text), tmp_path / "exim.conf")
    for query in (
        lambda: list(postfix.check_configuration(program)),
        lambda: list(exim.check_configuration("a.test")),
        lambda: exim.options["spool_directory"],
    ):
        with pytest.raises(ConfigError, match=cause):
            query()


@pytest.fixture
def list_failures(tmp_path):
    """Appends lines to Twinseal's configuration, and checks it with the real postconf."""
    site = Site(tmp_path, "a.test", "mail.a.test")
    libraries = f"LD_LIBRARY_PATH={DEBIAN_ROOT}/usr/lib/postfix"
    postconf = write_script(
        tmp_path, f'{libraries} exec {require_program("postconf")} -c {tmp_path} "$@"'
    )

    def list_check_failures(main="", master=""):
        for name, extra_lines in (("main.cf", main), ("master.cf", master)):
            (tmp_path / name).write_text(
                f"{site.render_template(f'postfix-{name}')}{extra_lines}\n"
            )
            os.utime(tmp_path / name, (0, 0))  # or postconf waits for it to stop changing
        return [
            f"{level} {text}"
            for level, text, _ in postfix.check_configuration(postconf)
            if level != "ok"
        ]

    return list_check_failures


def test_check_accepts_preceding_fail_open_milters(list_failures):
    entry = f"{{ {TWINSEAL_MILTER}, {{ default_action = tempfail }} }}"
    assert (
        list_failures()
        == list_failures(f"smtpd_milters = {{ inet:a:1, default_action=accept }}, {entry}")
        == []
    )


@pytest.mark.parametrize(
    ("main", "master", "expected"),
    [
        ("smtpd_milters =", "", "FAIL mail is not passed"),
        (f"smtpd_milters = {TWINSEAL_MILTER}, inet:a:1", "", "FAIL milters after"),
        (
            f"smtpd_milters = {{ {TWINSEAL_MILTER}, default_action=accept }}",
            "",
            "FAIL mail goes unencrypted",
        ),
        ("", "qmgr fifo n - n 300 1 qmgr", "FAIL qmgr/fifo"),
        ("", "pickup\tfifo\tn - - 60 1 pickup", "FAIL pickup/fifo"),
        ("milter_protocol = 2", "", "FAIL Postfix cannot talk"),
        ("content_filter = scan:[127.0.0.1]:10024", "", "FAIL content_filter gets no mail"),
        ("smtpd_proxy_filter = 127.0.0.1:10024", "", "note smtpd_proxy_filter"),
        (
            "",
            "[::1]:587 inet n - n - - smtpd -o smtpd_milters=",
            "note [::1]:587/inet/smtpd_milters",
        ),
    ],
)
def test_check_reports_each_milter_bypass(list_failures, main, master, expected):
    assert [failure[: len(expected)] for failure in list_failures(main, master)] == [expected]


def test_check_rejects_a_non_integer_size_limit(list_failures):
    with pytest.raises(ConfigError, match="message_size_limit as '10M'"):
        list_failures("message_size_limit = 10M")
