"""The live check on Debian's Exim."""


def test_live_check_passes(harness):
    output = harness.host.run_live_check()
    assert "it was delivered to postmaster@example.org" in output
    assert "is lost when" not in output
    assert "does not change can skip it" in output
    output = harness.machine.run_command(["exim4", "-bP", "bounce_return_body", "spool_wireformat"])
    assert output.split() == ["no_bounce_return_body", "no_spool_wireformat"]


def test_live_check_reports_each_unsafe_option_and_its_fix(harness):
    directory, key = "/etc/exim4/conf.d", "/srv/twinseal/lmtp.secret"
    harness.machine.run_shell(
        "echo spool_wireformat >main/99_unsafe\n"
        "printf 'a:\\ndriver=accept\\ndomains=*.invalid\\ntransport=remote_smtp"
        "\\nheaders_add=X-Score: $acl_m_spam' >router/01_unsafe\n"
        "sed -i.kept '/^bounce_ret/d; /^smtp_conn/d' main/01z_twinseal\n"
        f"update-exim4.conf; chmod o+r {key}",
        cwd=directory,
    )
    records = harness.internet.dns.records
    records["twinseal-rsa._domainkey.example.org", "TXT"] = "v=DKIM1; p=AAAA"
    try:
        output = harness.host.run_live_check(expect=1)
    finally:
        undo = "rm */*_unsafe; mv main/01z_twinseal.kept main/01z_twinseal; update-exim4.conf"
        harness.machine.run_shell(f"{undo}; chmod o= {key}", cwd=directory)
    failures = "\n".join(line for line in output.splitlines() if line.startswith("FAIL"))
    for expected in (
        *("quote the plaintext", "wait for a banner", "damaged when it is tried again"),
        *("bypasses the gateway", "holds another key", "can read /srv/twinseal/lmtp.secret"),
    ):
        assert expected in failures
    assert "a uses $acl_m_spam" in output
    assert "Fix: set bounce_return_body = false" in output


def test_live_check_judges_only_the_order_of_the_own_domains_routers(harness):
    def run_in_routers(script):
        harness.machine.run_shell(f"{script}; update-exim4.conf", cwd="/etc/exim4/conf.d/router")

    run_in_routers(
        "printf 'robot:\\ndriver=accept\\ndomains=robot.test\\ntransport=maildir_home' >120_robot;"
        " mv 650_twinseal 130_twinseal"
    )
    try:
        output = harness.host.run_live_check(expect=1)
    finally:
        run_in_routers("rm 120_robot; mv 130_twinseal 650_twinseal")
    assert ("system_aliases expands aliases after" in output, "robot" in output) == (True, False)
