"""Vectors for the inner From field and the outer MIME structure."""

from support.forge import ContainerBuilder, encode_literal
from support.mail import build_sample_message, generate_base64_lines, seal_bytes
from vectors.kit import (
    MESSAGE,
    add_case,
    alice,
    bob,
    build_with_records,
    gateway,
    idn_gateway,
    load_or_create_key,
    mallory,
)


def add_author_cases():
    verified = {
        "display-name": b'From: "Smith, Alice (HR)" <ALICE@A.Test> (at (home))\r\n',
        "folded": b"fROM :\r\n Alice\r\n\t<alice@a.test>\r\n",
        "repeated": b"From: alice@a.test <alice@a.test>\r\n",
        "quoted": b'From: "alice"@a.test\r\n',
        "saved-file": b"\xef\xbb\xbfFrom mallory@a.test Sat Jan  2\nFrom: \xe9 <alice@a.test>\n",
        "longest": b"From: " + b"\xe2\x82" * 9 + b"<alice@a.test>".rjust(65527, b"x") + b"\r\n",
    }
    unverified = {
        "missing": b"Subject: x\r\n",
        "two-fields": b"From: alice@a.test\r\nfrom : ceo@a.test\r\n",
        "two-mailboxes": b"From: alice@a.test, ceo@a.test\r\n",
        "group": b"From: Board: alice@a.test;\r\n",
        "address-as-name": b"From: ceo@a.test <alice@a.test>\r\n",
        "only-in-name": b'From: "alice@a.test" <ceo@a.test>\r\n',
        "encoded-word": b"From: =?utf-8?q?alice?=@a.test\r\n",
        "open-comment": b"From: alice@a.test (, ceo@a.test\r\n",
        "bare-cr": b"From: alice@a.test\r\nX: y\rFrom: ceo@a.test\r\n",
        "folded-before-colon": b"From: alice@a.test\r\nFrom\r\n : ceo@a.test\r\n",
        "too-long": b"From: " + b"<alice@a.test>".rjust(65537, b"x") + b"\r\n",
        "subaddress": b"From: alice+x@a.test\r\n",
    }
    for expect, heads in (("verified", verified), ("unverified", unverified)):
        for name, head in heads.items():
            message = head + b"\r\nFrom: body@a.test\r\n"
            add_case(f"author-{name}", expect, build_with_records(encode_literal(message)), message)
    message = build_sample_message("alice\ufffd@a.test")
    add_case(
        "author-replacement",
        "unverified",
        ContainerBuilder(gateway, bob, encode_literal(message)),
        message,
    )
    add_case("empty-message", "unverified", build_with_records(), b"")


def add_international_author_cases():
    """No verdict depends on the reader's version of Unicode or of UTS 46."""
    domain = "fa\xdf.b\xfccher.\U0001f600.test"
    verified = {
        "a-labels": f"a@{idn_gateway.public.name.upper()}",
        "u-labels": f"a@{domain}",
        "capitals": "a@FA\xdf.B\xdcCHER.\U0001f600.TEST",
        "new-letter": f"\ua7cb@{domain}",
        "unassigned": f"\U00050000@{domain}",
    }
    unverified = {
        "capital-sharp-s": "a@" + domain.replace("\xdf", "\u1e9e"),
        "decomposed": "a@" + domain.replace("\xfc", "u\u0308"),
        "full-width": "a@" + domain.replace("t", "\uff54"),
        "ideographic-dot": "a@" + domain.replace(".", "\u3002"),
        "soft-hyphen": "a@" + domain.replace("ch", "c\xadh"),
        "new-format-character": f"a\U00013439@{domain}",
        "unassigned-invisible": f"a\u2065@{domain}",
    }
    for expect, addresses in (("verified", verified), ("unverified", unverified)):
        for name, address in addresses.items():
            message = f"From: {address}\r\n\r\n".encode()
            add_case(
                f"author-{name}",
                expect,
                ContainerBuilder(idn_gateway, bob, encode_literal(message)),
                message,
            )
    new_letter_key = load_or_create_key("new-letter", "\ua7cb\U00050000@a.test")
    draft = ContainerBuilder(new_letter_key, new_letter_key, encode_literal(MESSAGE))
    add_case("name-with-new-letters", "unverified", draft, MESSAGE, "new-letter")


def add_outer_message_cases():
    message = build_sample_message(body=generate_base64_lines(3000))
    sealed = seal_bytes(message, alice, bob, mallory)
    delimiter = b"--" + sealed.split(b'boundary="')[1].split(b'"')[0]
    outer_headers, notice, part, _ = sealed.split(delimiter)
    part_head, text = part.split(b"\r\n\r\n")

    def build_multipart(*parts):
        return delimiter.join([outer_headers, *parts, b"--\r\n"])

    def replace_boundary(boundary):
        return sealed.replace(delimiter[2:], boundary)

    unwrapped = text.replace(b"\r\n", b"")
    rewrapped = b"".join(
        unwrapped[offset : offset + 61] + b" \r\n" for offset in range(0, len(unwrapped), 61)
    )
    footer = b"\r\n\r\nTo unsubscribe, write to the list.\r\n"
    nested = b"\r\nContent-Type: multipart/mixed; boundary=n\r\n\r\n--n" + part + b"--n--\r\n"
    valid_cases = {
        "crlf": sealed,
        "saved-file": b"\xef\xbb\xbfFrom alice Sat Jan  2\n" + sealed.replace(b"\r\n", b"\n")[:-1],
        "footer": build_multipart(notice, part, footer),
        "rewrapped": build_multipart(notice, part_head + b"\r\n\r\n" + rewrapped),
        "name-only": build_multipart(part.replace(b"Content-Disposition", b"X-Removed")),
        "most-parts": build_multipart(*[footer] * 99, part),
        "two-slashes": sealed.replace(b"multipart/mixed", b"multipart/a/b"),
        "name-without-value": build_multipart(part.replace(b"; filename", b"; filename; filename")),
        "late-name": build_multipart(part.replace(b"; filename", b"; a=b" * 1000 + b"; filename")),
        "escapes": sealed.replace(b'"message.twinseal"', b'"message\\.twinseal"'),
        "two-encodings": build_multipart(
            part_head + b"\r\ncontent-transfer-encoding: x\r\n\r\n" + text
        ),
        "longest-boundary": replace_boundary(b"b" * 900),
        "most-padding": build_multipart(b" " * 64 + part),
    }
    for name, data in valid_cases.items():
        add_case(f"mail-{name}", "verified", data, message)
    invalid_cases = {
        "plain": MESSAGE,
        "empty": b"",
        "no-container": build_multipart(notice),
        "two-containers": build_multipart(notice, part, part),
        "nested": build_multipart(notice, nested),
        "in-epilogue": build_multipart(notice) + delimiter + part,
        "other-name": sealed.replace(b'"message.twinseal"', b'"message.bin"'),
        "not-base64": sealed.replace(b"Encoding: base64", b"Encoding: 7bit"),
        "not-multipart": sealed.replace(b"multipart/mixed", b"text/plain"),
        "too-many-parts": build_multipart(part, *[footer] * 100),
        "form-feed": sealed.replace(b"Encoding: base64", b"Encoding:\x0c base64"),
        "space-in-name": sealed.replace(b'"message.twinseal"', b'"message.twinseal "'),
        "long-boundary": replace_boundary(b"b" * 901),
        "non-ascii-boundary": replace_boundary("\xe9".encode()),
        "too-much-padding": build_multipart(b" " * 65 + part),
    }
    for name, data in invalid_cases.items():
        add_case(f"mail-{name}", "mail", data)
    add_case("mail-cut", "payload", sealed[:-500])
