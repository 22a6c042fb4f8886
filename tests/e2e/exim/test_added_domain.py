"""`twinseal domains add` on a sandbox, which then restarts."""

from support.mail import build_sample_message
from support.programs import require_sandbox_programs, run_twinseal
from support.sandbox import ERIN, LEE, connect_smtp, read_inbox
from twinseal_deploy.check.exim import Exim
from twinseal_sandbox.sandbox import Sandbox


def test_added_domain_gets_mail_and_the_check_notices_a_missing_one(tmp_path):
    require_sandbox_programs("exim")
    with Sandbox(tmp_path, use_exim=True, use_dovecot=False) as sandbox:
        sandbox.add_user(LEE)
        run_twinseal("domains", "add", "second.test", "--site", sandbox.home.directory)
        (sandbox.home.directory / "aliases").write_text("dan@second.test: lee\n")
    with Sandbox(tmp_path, use_exim=True, use_dovecot=False) as sandbox:
        with connect_smtp(sandbox, "mx") as client:
            client.sendmail(ERIN, ["dan@second.test"], build_sample_message(ERIN))
        assert len(read_inbox(sandbox, LEE)) == 1

        exim = Exim(str(sandbox.home.directory / "exim"), sandbox.home.directory / "exim.conf")
        findings = exim.check_domains(["a.test", "second.test", "third.test"])
        assert [each[0] for each in findings] == ["ok", "ok", "FAIL"]
