"""Parsing and canonicalisation of mail addresses and domains."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from twinseal.errors import AddressError

_ATOM = r'[^\x00-\x20\x7f"(),.:;<>@\[\\\]]++'  # RFC 5322 section 3.2.3, widened by RFC 6532
_DOT_ATOM = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_QUOTED = r'"(?:[^"\\]++|\\.)*"'
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_ADDR_SPEC = rf'(?:{_QUOTED}|[^ \t"<>@]++)@[^ \t"<>@]++'
# A display name may hold a bare @ only to repeat the address, as scripts often write it.
_MAILBOX = (
    rf'(?:{_QUOTED}|[^"<>@)\\]++)*<[ \t]*+({_ADDR_SPEC})[ \t]*+>|({_ADDR_SPEC})(?:[ \t]*+<\2>)?'
)
# Listed in docs/reference/format.md, because Unicode categories change between versions.
_INVISIBLE = (
    r"[\x00-\x1f\x7f-\xa0\xad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u1680\u180e"
    r"\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ud800-\uf8ff\ufeff\ufff0-\ufffb"
    r"\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    r"\U000e0000-\U000e00ff\U000e01f0-\U0010ffff]"
)
_LATIN_GREEK_CYRILLIC_END = "\u0530"
_TOKEN = r'\\.?|["(),:;]|[^\\"(),:;]+'
_MAX_ADDRESS_BYTES = 254  # RFC 5321 section 4.5.3.1.3, less the angle brackets
_MAX_DOMAIN_BYTES = 253
_MAX_MAILBOX_CHARACTERS = 65536


def canonicalize_domain(text: str) -> str:
    """Return `text` as lower-case A-labels (UTS 46, non-transitional), or raise `AddressError`."""
    domain = text.lower() if text.isascii() else text
    if not domain.isascii():
        import idna

        with suppress(idna.IDNAError):
            domain = idna.encode(text, uts46=True).decode()
    if len(domain) > _MAX_DOMAIN_BYTES or not _DOMAIN.fullmatch(domain):
        raise AddressError(f"{text[:80]!r} is not a domain name")
    return domain


def canonicalize_address(text: str) -> str:
    """Return `text` with lower-case ASCII, A-labels and minimal quoting. Keeps any subaddress."""
    is_short = len(text) <= _MAX_ADDRESS_BYTES  # bounds the cache's memory
    return (_parse_cached_address if is_short else _parse_address)(text)


def _parse_address(text: str) -> str:
    local, _, domain = text.rpartition("@")
    quoted = local.startswith('"') and re.fullmatch(_QUOTED, local)
    if quoted:
        local = re.sub(r"\\(.)", r"\1", local[1:-1])
    is_dot_atom = _DOT_ATOM.fullmatch(local)
    if not (local and _is_visible(local) and (is_dot_atom or quoted)):
        raise AddressError(f"{text[:80]!r} is not a mail address like name@example.org")
    if not is_dot_atom:
        local = '"' + re.sub(r'(["\\])', r"\\\1", local) + '"'
    address = local.encode().lower() + b"@" + canonicalize_domain(domain).encode()
    if len(address) > _MAX_ADDRESS_BYTES:
        raise AddressError(f"a mail address is limited to {_MAX_ADDRESS_BYTES} bytes")
    return address.decode()


# The gateway canonicalises each address of a message several times.
_parse_cached_address = lru_cache(maxsize=4096)(_parse_address)


def _is_visible(text: str) -> bool:
    return text.isprintable() if text.isascii() else not re.search(_INVISIBLE, text)


def canonicalize_name(text: str) -> str:
    """Canonicalise `text` as an address if it contains "@", otherwise as a domain."""
    return canonicalize_address(text) if "@" in text else canonicalize_domain(text)


def parse_address_or_domain(text: str) -> str:
    """Return a canonical address or domain. `@DOMAIN` and `*@DOMAIN` mean the domain."""
    name = text.strip().removeprefix("*@").removeprefix("@")
    if "*" in name or ("@" not in name and "." not in name):
        raise AddressError(
            f"{text[:80]!r} is neither one address nor one domain;"
            " write name@example.org, or example.org for a whole domain"
        )
    return canonicalize_name(name)


def get_domain(name: str) -> str:
    """Return the domain of the address `name`, or `name` itself if it is a domain."""
    return name.rpartition("@")[2]


def strip_subaddress(address: str) -> str:
    """Map bob+news@example.org to bob@example.org (RFC 5233)."""
    local, _, domain = address.rpartition("@")
    base = local.partition("+")[0]
    return f"{base}@{domain}" if base and not local.startswith('"') else address


def parse_single_mailbox(field_value: str) -> str | None:
    """Return the address in `field_value` if it is exactly one mailbox, otherwise None.

    The verdict depends on the result, so the domain gets no UTS 46 mapping: versions disagree.
    """
    items = _split_address_list(field_value)
    local, _, domain = _extract_addr_spec(next(items)).rpartition("@")
    if next(items, None) is not None or len(domain) > _MAX_DOMAIN_BYTES or "\ufffd" in domain:
        return None
    return _try_canonicalize_address(f"{local}@{'.'.join(map(_encode_a_label, domain.split('.')))}")


def _encode_a_label(label: str) -> str:
    """Lower-case `label` and encode it as Punycode (RFC 3492), with no other mapping."""
    if label.isascii():
        return label
    lowercase = "".join(
        char.lower() if char < _LATIN_GREEK_CYRILLIC_END else char for char in label
    )
    return "xn--" + lowercase.encode("punycode").decode()


def parse_mailboxes(field_value: str) -> list[str]:
    """Return the addresses in a field such as To, skipping group names and malformed entries."""
    addresses = (
        _try_canonicalize_address(_extract_addr_spec(item))
        for item in _split_address_list(field_value)
    )
    return list(filter(None, addresses))


def _split_address_list(value: str) -> Iterator[str]:
    """Split at the separators of RFC 5322 section 3.4, and drop comments."""
    item: list[str] = []
    quoted, depth = False, 0
    for token in re.findall(_TOKEN, value):
        if quoted:
            quoted = token != '"'
            item.append(token)
        elif token == "(":
            depth += 1
        elif depth:
            depth -= token == ")"
            item.append("" if depth else " ")
        elif token in ",:;":
            yield "".join(item)
            item = []
        else:
            quoted = token == '"'
            item.append(token)
    yield "" if quoted or depth else "".join(item)


def _extract_addr_spec(item: str) -> str:
    """Return the addr-spec of `item`, or "" if `item` is not a mailbox."""
    item = item.strip(" \t")
    match = len(item) <= _MAX_MAILBOX_CHARACTERS and re.fullmatch(_MAILBOX, item)
    return (match[1] or match[2]) if match else ""


def _try_canonicalize_address(text: str) -> str | None:
    with suppress(AddressError):
        return canonicalize_address(text)
    return None
