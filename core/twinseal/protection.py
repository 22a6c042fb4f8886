"""A message's protection level: the scheme of its weakest stanza."""

from collections.abc import Iterable

from twinseal import access_code
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import SCHEME_IDS
from twinseal.keys.public import Kind, PublicKey

_MAX_LISTED_NAMES = 5
_WEAKEST_FIRST = list(SCHEME_IDS)


def get_scheme(key: PublicKey | AccessCode) -> str:
    return access_code.SCHEME if isinstance(key, AccessCode) else str(key.scheme)


def is_weaker(scheme: str, other: str) -> bool:
    return _WEAKEST_FIRST.index(scheme) < _WEAKEST_FIRST.index(other)


def get_weakest_scheme(keys: Iterable[PublicKey | AccessCode]) -> str:
    """Return the protection level of a message sealed to `keys`, which must not be empty."""
    return min(map(get_scheme, keys), key=_WEAKEST_FIRST.index)


def describe_weakening(keys: Iterable[PublicKey | AccessCode]) -> str | None:
    """Describe which of `keys` are weaker than the strongest, or return None if none is."""
    all_keys = list(keys)
    if len(schemes := set(map(get_scheme, all_keys))) < 2:
        return None
    strongest = max(schemes, key=_WEAKEST_FIRST.index)
    names = list(
        dict.fromkeys(_describe_key(key) for key in all_keys if get_scheme(key) != strongest)
    )
    if len(names) > _MAX_LISTED_NAMES:
        names[_MAX_LISTED_NAMES:] = [f"{len(names) - _MAX_LISTED_NAMES} more"]
    weakest = get_weakest_scheme(all_keys)
    return f"protection is {weakest}, not {strongest}, because of {', '.join(names)}"


def _describe_key(key: PublicKey | AccessCode) -> str:
    if isinstance(key, AccessCode):
        return "an access code"
    kind = "" if key.kind is Kind.PERSON else f"{key.kind} "
    return f"the {key.scheme} {kind}key of {key.name}"
