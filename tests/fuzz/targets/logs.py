"""Lines of Exim's and Postfix's logs, which quote senders' and remote servers' text.

After `q`, Exim's listing of its queue.
"""

import json
from pathlib import Path
from unittest.mock import patch

from fuzz.inputs import expand_repeats, require_invariant
from twinseal.tracking.events import encode_event
from twinseal_milter.tracker.exim import Exim
from twinseal_milter.tracker.postfix import Postfix

DICTIONARY = [
    *(bytes([each]) for each in b' "\\<>()[],;:=@\t\0\xff09'),
    *(b" for ", b" H=", b" C=", b" R=", b" T=", b" defer (1)", b" rejected ", b"=> ", b"** "),
    *(b", status=sent (", b"to=<", b">, ", b"; from=<", b"queued as ", b"id=", b"Feb 29", b"9999"),
]
_PARSERS = (Exim([], Path()), Postfix([], None))
_NOW = 1_800_000_000


def generate_seeds():
    exim = [
        b'<= "a b"@a.test H=(x) [127.0.0.1]:25 P=esmtpsa A=plain:alice S=5 id=1@a.test for b@b',
        b'=> b@b.test <c@a.test> R=r T=t H=mx [127.0.0.1] C="250 OK id=1rAAAA-00000000001-0002"',
        b"== b@b.test R=dns T=smtp defer (-44) H=mx [127.0.0.1]: SMTP error: 451 later",
        b"** b@b.test R=dns T=smtp H=mx [127.0.0.1]: SMTP error: 550 no",
        b"H=(x) [127.0.0.1] F=<a@a.test> rejected after DATA: spam",
    ]
    yield from (b"2027-01-08 10:00:00.123 +0100 1rAAAA-00000000001-0001 " + each for each in exim)
    yield b"2027-01-08 10:00:00 H=(x) [127.0.0.1] F=<a@a.test> rejected RCPT <b@b.test>: no"
    yield b"q 5m  1K 1rAAAA-00000000001-0001 <a@a.test> *** frozen ***\n          b@b.test\n\n"
    postfix = [
        b"ABC123: client=x[127.0.0.1], sasl_method=PLAIN, sasl_username=alice",
        b"ABC123: from=<a@a.test>, size=5, nrcpt=1 (queue active)",
        b"ABC123: to=<b@b.test>, orig_to=<c@a.test>, relay=mx[127.0.0.1]:25, dsn=2.0.0,"
        b" status=sent (250 queued as DEF456)",
        b"NOQUEUE: reject: RCPT from x[127.0.0.1]: 554 no; from=<a@a.test> to=<b@b.test> helo=<x>",
    ]
    for timestamp in (b"Jan  8 10:00:00", b"2027-01-08T10:00:00.1+01:00"):
        yield from (timestamp + b" host postfix/smtp[1]: " + each for each in postfix)


def check_input(data, _typescript):
    text = expand_repeats(data).decode(errors="replace")[:65536]
    if text.startswith("q"):
        with patch.object(Exim, "_run_command", return_value=text[1:]):
            return "a queue" if _PARSERS[0].list_queue() else "an empty queue"
    line = text.replace("\n", " ")
    try:
        events = [event for parser in _PARSERS for event in parser.parse_line(line, _NOW)]
    except ValueError:
        return "a damaged timestamp"
    for event in events:
        encoded = json.dumps(encode_event(event), ensure_ascii=False, allow_nan=False)
        require_invariant("\\u0000" not in encoded, "an event has a NUL, which no database stores")
    return str(events[0].kind) if events else "no event"
