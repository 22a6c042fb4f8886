import email
import email.policy
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.keys import make_key, save_key
from support.mail import (
    build_sample_message,
    contains_secret,
    extract_container,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
)
from support.programs import run_expecting_error, run_twinseal
from twinseal.errors import NotMailError
from twinseal.io.streams import BlockReader
from twinseal.keys.public import Kind, Scheme
from twinseal.mail.headers import Headers
from twinseal.mail.saved import read_saved_headers
from twinseal_sandbox.programs import TWINSEAL

SEAL = ("seal", "--key", "alice.key", "--to", "bob.key.pub")
OPEN = ("open", "--key", "bob.key", "--trust", "alice.key.pub")
SAVED_VARIANTS = {
    "crlf": build_sample_message(),
    "lf": build_sample_message().replace(b"\r\n", b"\n"),
    "mixed line ends": build_sample_message().replace(b"\r\n", b"\n", 1),
    "bom": b"\xef\xbb\xbf" + build_sample_message(),
    "mbox line": b"From alice@a.test Sat Jan  2 10:00:00 2027\n" + build_sample_message(),
    "8-bit headers": build_sample_message(fields=b"Cc: Ren\xe9 <r@a.test>\r\nX-Note: \xff\xfe\r\n"),
    "long lines": build_sample_message(
        fields=b"X-Long: " + b"h" * 9000 + b"\r\n", body=b"b" * 3_000_000
    ),
    "no final newline": build_sample_message().rstrip(),
    "no body": build_sample_message(body=b"").rstrip(),
}


def test_seal_and_open_round_trip_files(working_directory):
    run_twinseal(*SEAL, "-o", "sealed.eml", "letter.eml")
    result = run_twinseal(*OPEN, "-o", "opened.eml", "sealed.eml")
    assert result.stderr == "Verified: from alice@a.test, signed by their own key\n"
    assert not contains_secret(Path("sealed.eml").read_bytes())
    assert Path("opened.eml").read_bytes() == build_sample_message()
    assert Path("opened.eml").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("message", SAVED_VARIANTS.values(), ids=SAVED_VARIANTS)
def test_seal_and_open_round_trip_saved_mail_variants_through_pipes(message):
    assert run_twinseal(*OPEN, stdin=run_twinseal(*SEAL, stdin=message).stdout).stdout == message


def test_read_saved_headers_accepts_corpus_files_that_have_headers(corpus):
    for path in corpus:
        content = path.read_bytes()
        if email.message_from_bytes(content).keys() or Headers(content).fields[0].name:
            assert content.startswith(read_saved_headers(BlockReader([content])).raw)
        else:
            with pytest.raises(NotMailError):
                read_saved_headers(BlockReader([content]))


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (b"", "--attach"),
        (b"%PDF-1.7\n" + bytes(2_000_000), "--attach"),
        (b"name: twinseal\nversion: 1\n", "--attach"),
        (b"Dear Bob,\n\nFrom: me\n", "--attach"),
        (build_sample_message().decode().encode("utf-16"), "UTF-16"),
        (build_sample_message().replace(b"\r\n", b"\r"), "bare CR"),
        (b"\r\n" + build_sample_message(), "white space"),
    ],
    ids=["empty", "pdf", "yaml", "text", "utf-16", "cr", "blank first line"],
)
def test_seal_rejects_non_mail_input_with_a_hint(content, hint):
    assert hint in run_expecting_error(*SEAL, "-o", "out", stdin=content)
    assert not Path("out").exists()


def test_seal_attach_builds_the_message():
    content = os.urandom(100_000)
    Path("résumé.pdf").write_bytes(content)
    sealed = run_twinseal(*SEAL, "--attach", "résumé.pdf", "--attach", "letter.eml", "--text", "Hi")
    opened = run_twinseal(*OPEN, stdin=sealed.stdout).stdout
    message = email.message_from_bytes(opened, policy=email.policy.default)
    files = {part.get_filename(): part.get_content() for part in message.iter_attachments()}
    assert files == {"résumé.pdf": content, "letter.eml": build_sample_message()}
    assert (message["From"], message["To"]) == ("alice@a.test", "bob@a.test")


def test_open_exits_with_3_for_an_unknown_signer(alice, bob):
    result = run_twinseal(
        "open", "--key", "bob.key", stdin=seal_bytes(build_sample_message(), alice, bob), expect=3
    )
    assert result.stdout == build_sample_message()
    assert result.stderr.startswith("Unverified: signed by an unknown key")


def test_open_trusts_its_own_key_and_accepts_a_bare_container(alice):
    container = extract_container(seal_bytes(build_sample_message(), alice, alice))
    assert (
        run_twinseal("open", "--key", "alice.key", stdin=container).stdout == build_sample_message()
    )


def test_open_failure_writes_no_plaintext_and_keeps_existing_output(working_directory, alice, bob):
    damaged = seal_bytes(build_sample_message(body=generate_base64_lines(5_000_000)), alice, bob)[
        :-200
    ]
    Path("out").write_bytes(b"original")
    before = sorted(working_directory.iterdir())
    for output in ([], ["-o", "out"], ["-o", "new"], ["-o", "/dev/stdout"]):
        assert "Failed" in run_expecting_error(*OPEN, *output, stdin=damaged)
    assert sorted(working_directory.iterdir()) == before
    assert Path("out").read_bytes() == b"original"


def test_preallocated_output_is_truncated_to_its_length(alice, bob):
    message = build_sample_message(
        fields=b"Bcc: eve@a.test\r\n", body=b"\r\n" + generate_base64_lines(900_000, 16) * 40
    )
    Path("big.eml").write_bytes(message)
    run_twinseal(*SEAL, "-o", "sealed", "big.eml")
    sealed = Path("sealed").read_bytes()
    assert (sealed.endswith(b"--\r\n"), len(sealed) < len(message)) == (True, True)
    Path("sealed").write_bytes(
        seal_bytes(build_sample_message(body=bytes(40_000_000) + b"end"), alice, bob)
    )
    run_twinseal(*OPEN, "-o", "opened", "sealed")
    assert Path("opened").read_bytes() == build_sample_message(body=bytes(40_000_000) + b"end")


def test_seal_leaves_no_partial_output_after_sigkill(working_directory):
    before = sorted(working_directory.iterdir())
    with subprocess.Popen([*TWINSEAL, *SEAL, "-o", "out"], stdin=subprocess.PIPE) as process:
        process.stdin.write(build_sample_message(body=bytes(20_000_000)))
        process.stdin.flush()
        process.send_signal(signal.SIGKILL)
    assert sorted(working_directory.iterdir()) == before


def test_seal_with_gateway_key_covers_recipients_in_its_domain(working_directory):
    gateway = make_key("b.test", Kind.GATEWAY)
    save_key(gateway, working_directory / "b.key")
    command = ("seal", "--key", "alice.key", "--to", "b.key.pub")
    sealed = run_twinseal(*command, stdin=build_sample_message(to="Carol@B.test")).stdout
    assert open_bytes(sealed, gateway)[1].contents.recipients == {"carol@b.test"}
    assert "put an address there" in run_expecting_error(*command, "letter.eml")


def test_seal_requires_a_flag_for_baseline_schemes(working_directory):
    key = make_key("bob@a.test", scheme=Scheme.ECC)
    save_key(key, working_directory / "ecc.key")
    command = ("seal", "--key", "alice.key", "--to", "ecc.key.pub", "letter.eml")
    assert "--allow-baseline" in run_expecting_error(*command)
    assert (
        open_bytes(run_twinseal(*command, "--allow-baseline").stdout, key)[0]
        == build_sample_message()
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((*SEAL, "-o", "letter.eml", "letter.eml"), 2, "would overwrite"),
        ((*SEAL, "-o", "alice.key", "letter.eml"), 2, "would overwrite"),
        ((*SEAL, "-o", "nowhere/out", "letter.eml"), 1, "No such file"),
        ((*SEAL, "-o", "/dev/full", "letter.eml"), 1, "No space"),
        ((*SEAL, "absent.eml"), 2, "does not exist"),
        ((*SEAL, "--attach", "letter.eml", "letter.eml"), 2, "leave out IN.eml"),
        (("seal", "--key", "alice.key", "letter.eml"), 2, "--to"),
        (("seal", "--key", "alice.key", "--to", "bob.key", "letter.eml"), 1, "give its .pub"),
        (("seal", "--key", "bob.key.pub", "--to", "bob.key.pub"), 1, "this is a public key"),
        (("seal", "--key", "letter.eml", "--to", "bob.key.pub"), 1, "not a Twinseal secret key"),
        ((*OPEN, "letter.eml"), 1, "not sealed mail"),
        (("inspect", "letter.eml"), 1, "neither"),
        (("unseal",), 2, "No such command"),
    ],
)
def test_errors_are_one_line_that_names_the_cause(arguments, status, cause):
    assert cause in run_expecting_error(*arguments, expect=status)
