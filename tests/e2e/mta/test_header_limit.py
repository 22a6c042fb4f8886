import smtplib
from contextlib import closing

from support.mail import build_sample_message
from support.sandbox import ALICE, BOB, connect_smtp, read_inbox


def test_200_000_header_fields_are_refused_by_name_and_4_000_are_delivered(sandbox):
    with closing(connect_smtp(sandbox, login=ALICE)) as client:
        try:
            client.sendmail(ALICE, [BOB], build_sample_message(fields=b"a:\r\n" * 200_000))
            (refusal,) = read_inbox(sandbox, ALICE)  # Exim has accepted it, and sends a bounce
        except smtplib.SMTPDataError as error:
            refusal = error.smtp_error
        assert b"5,000 header fields" in b" ".join(refusal.split())
        assert read_inbox(sandbox, BOB) == []
        client.sendmail(ALICE, [BOB], build_sample_message(fields=b"a:\r\n" * 4000))
    assert len(read_inbox(sandbox, BOB)) == 1
