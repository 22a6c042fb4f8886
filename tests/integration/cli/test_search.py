"""`twinseal search` on an archive that a real gateway wrote."""

import hashlib
import json
import mailbox
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.archive import (
    Archive,
    build_attachment_entity,
    build_dated_message,
    build_word_document,
)
from support.mail import build_sample_message, seal_bytes
from support.programs import run_expecting_error, run_twinseal
from twinseal_cli.commands.mail import search
from twinseal_cli.search import scan

ALICE, BOB, ERIN = "alice@a.test", "bob@a.test", "erin@c.test"
HTML = b"Content-Type: text/html; charset=iso-8859-1\r\n\r\n<p>Gr\xfc<b>n</b>e Wiese</p>\r\n"
MESSAGES = {
    "end-to-end": build_dated_message(
        ALICE,
        BOB,
        datetime(2026, 3, 31, 23, 59, tzinfo=UTC),
        "=?utf-8?q?=C3=9Cbernahme?=",
        b"\r\nFrom the start\r\n>From the offer of nine\r\n> million\r\n",
    ),
    "outgoing": build_dated_message(
        ALICE,
        ERIN,
        datetime(2026, 1, 5, tzinfo=UTC),
        "Plan",
        build_attachment_entity("plan.docx", build_word_document("Project Zebra")),
    ),
    "incoming": build_dated_message(ERIN, BOB, datetime(2026, 4, 1, tzinfo=UTC), "\x1b[2J", HTML),
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory, alice, bob):
    archive = Archive(tmp_path_factory.mktemp("archive"))
    sealed = seal_bytes(MESSAGES["end-to-end"], alice, bob, archive.recovery)
    archive.add_message("end-to-end", sealed, BOB)
    archive.add_message("outgoing", MESSAGES["outgoing"], ERIN, "blind+x@d.test")
    archive.add_message("incoming", MESSAGES["incoming"], BOB, sender=ERIN)
    return archive


def run_search(*arguments, expect=0):
    result = CliRunner().invoke(search.command, list(map(str, arguments)), standalone_mode=False)
    assert (result.exception, result.return_value) == (None, expect), result.stderr
    return result


def find_names(*arguments, **options):
    manifest = json.loads(run_search(*arguments, "--json", **options).stdout)
    return [Path(each["source"]).name for each in manifest["matches"]]


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        ([], ["outgoing", "end-to-end", "incoming"]),
        (["--from", " Alice@A.test"], ["outgoing", "end-to-end"]),
        (["--from", "postmaster@a.test"], []),
        (["--to", "blind@d.test"], ["outgoing"]),
        (["--to", "@d.test", "--to", BOB, "--from", "a.test"], ["outgoing", "end-to-end"]),
        (["--address", "c.test"], ["outgoing", "incoming"]),
        (["--since", "2026-03-31", "--until", "2026-03-31"], ["end-to-end"]),
        (["--since", "2026-04-01T02:00+02:00"], ["incoming"]),
        (["--since", "5000w", "--until", "2026-01-05"], ["outgoing"]),
        (["--text", "ÜBERNAHME"], ["end-to-end"]),
        (["--text", "nine million", "--text", "offer"], ["end-to-end"]),
        (["--text", "nine million", "--text", "zebra"], []),
        (["--text", "project zebra"], ["outgoing"]),
        (["--text", "plan.docx"], ["outgoing"]),
        (["--text", "grüne wiese"], ["incoming"]),
        (["--text", "ERIN@"], ["outgoing", "incoming"]),
        (["--text", "n.ne"], []),
    ],
)
def test_search_matches_by_address_date_and_text(archive, criteria, expected):
    assert find_names(archive.maildir, *archive.options, *criteria) == expected


def test_search_reports_what_it_could_not_read(archive):
    arguments = archive.maildir, "--key", archive.key_path, "--text", "million"
    result = run_search(*arguments, expect=3)
    assert "new/end-to-end: not searched in full" in result.stderr
    assert "0 of 3 messages match; 1 could not be searched in full" in result.stderr
    run_search(*arguments, "--from", ERIN)  # the envelope rules that message out
    result = run_search(archive.maildir, "--key", archive.recovery_path, "--from", ERIN, expect=3)
    assert "3 could not be searched" in result.stderr


def test_search_reports_an_unreadable_attachment_and_openpgp():
    Path("mail/cur").mkdir(parents=True)
    Path("mail/cur/1").write_bytes(build_attachment_entity("a.7z", b"7z\xbc\xaf\0"))
    Path("mail/cur/2").write_bytes(build_sample_message(body=b"-----BEGIN PGP MESSAGE-----\r\n"))
    manifest = json.loads(run_search("mail", "--text", "x", "--json", expect=3).stdout)
    archive_cause, openpgp_cause = (each["cause"] for each in manifest["not_searched"])
    assert ("zip format" in archive_cause, "OpenPGP" in openpgp_cause) == (True, True)


def test_eml_export_has_the_originals_and_a_manifest(archive):
    result = run_twinseal("search", archive.maildir, *archive.options, *archive.trust, "-o", "out")
    assert result.stdout.decode().splitlines()[1:] == [
        f"2026-03-31T23:59\t{ALICE}\t{BOB}\tÜbernahme\tjournalled\tnew/end-to-end",
        f"2026-04-01T00:00\t{ERIN}\t{BOB}\t?[2J\tjournalled\tnew/incoming",
    ]
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert [each["file"] for each in manifest["matches"]] == [f"00000{n}.eml" for n in (1, 2, 3)]
    assert manifest["matches"][0]["envelope"]["recipients"] == [ERIN, "blind+x@d.test"]
    for match in manifest["matches"]:
        content, source = Path("out", match["file"]).read_bytes(), archive.maildir / match["source"]
        assert content == MESSAGES[source.name]
        assert match["sha256"] == hashlib.sha256(content).hexdigest()
        assert match["source_sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert {path.stat().st_mode & 0o77 for path in (Path("out"), *Path("out").iterdir())} == {0}
    assert "never overwritten" in run_expecting_error("search", archive.maildir, "-o", "out")


def test_mbox_export_is_read_by_another_program(archive):
    run_search(archive.maildir, *archive.options, "-o", "out", "--format", "mbox")
    assert sorted(path.name for path in Path("out").iterdir()) == ["manifest.json", "messages.mbox"]
    mbox, content = mailbox.mbox("out/messages.mbox"), Path("out/messages.mbox").read_bytes()
    assert [each["From"] for each in mbox] == [ALICE, ALICE, ERIN]
    assert mbox[1].get_payload() == ">From the start\n>>From the offer of nine\n> million\n"
    mbox.close()
    for match in json.loads(Path("out/manifest.json").read_text())["matches"]:
        entry = content[match["offset"] :][: match["size"]]
        assert hashlib.sha256(entry).hexdigest() == match["sha256"]


def test_worker_processes_find_the_same_mail(alice, bob):
    Path("mail/.Old/cur").mkdir(parents=True)
    for index in range(100):
        message = build_sample_message(body=b"lot %d.\r\n" % (index % 10))
        Path(f"mail/.Old/cur/{index:02}").write_bytes(seal_bytes(message, alice, bob))
    result = run_twinseal("search", "mail", "--key", "bob.key", "--text", "lot 7.", "-o", "out")
    assert sorted(line[-2:] for line in result.stdout.splitlines()) == [
        b"%d7" % tens for tens in range(10)
    ]
    assert len(list(Path("out").glob("*.eml"))) == 10


def test_mail_that_moves_during_a_search_is_found_once(monkeypatch):
    for name in ("new/1", "new/2", "cur/3", ".Old/cur/4"):
        Path("mail", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mail", name).write_bytes(build_sample_message())
    open_message = scan.open_stored_message

    def move_mail_and_open(*arguments, **options):
        if Path("mail/new/1").exists():
            Path("mail/.Old/cur/4").rename("mail/cur/moved")  # the one being searched
            Path("mail/new/1").rename("mail/cur/1:2,S")
            Path("mail/new/2").unlink()
        return open_message(*arguments, **options)

    monkeypatch.setattr(scan, "open_stored_message", move_mail_and_open)
    assert sorted(find_names("mail")) == ["1:2,S", "3", "4"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--since", "03/04/2026"], "not an age like 30m"),
        (["--since", "2026-02-01", "--until", "2026-01-01"], "is after --until"),
        (["--from", "alice"], "neither one address nor one domain"),
        (["--text", " "], "--text takes"),
        (["--format", "mbox"], "as -o"),
    ],
)
def test_wrong_usage_names_the_cause(archive, arguments, expected):
    result = CliRunner().invoke(search.command, [str(archive.maildir), *arguments])
    assert (result.exit_code, expected in result.stderr) == (2, True)
