"""The keys, one valid container, and the index that `add_case` appends to."""

import hashlib
from pathlib import Path

from support.forge import ContainerBuilder, encode_literal
from support.keys import save_key
from support.mail import build_sample_message
from twinseal.keys.files import load_keyring
from twinseal.keys.material import Algorithm
from twinseal.keys.public import Kind, Scheme
from twinseal.keys.secret import SecretKey

VECTORS_DIRECTORY = Path(__file__).parent
PASSPHRASE = "correct hôrse"
MESSAGE = build_sample_message()
HEAD = build_sample_message(body=b"")


def load_or_create_key(file, name, passphrase=None, **options):
    path = VECTORS_DIRECTORY / "keys" / f"{file}.key"
    if not path.exists():
        save_key(SecretKey.generate(name, lifetime_days=None, **options), path, passphrase)
    return load_keyring(path, lambda: passphrase).current


alice = load_or_create_key("alice", "alice@a.test")
alice_rsa = load_or_create_key("alice-rsa-pss", "alice@a.test", signing=Algorithm.RSA)
mallory = load_or_create_key("mallory", "mallory@a.test")
stranger = load_or_create_key("stranger", "alice@a.test")
gateway = load_or_create_key("gateway", "a.test", kind=Kind.GATEWAY)
recovery = load_or_create_key("recovery", "a.test", kind=Kind.RECOVERY)
anonymous = load_or_create_key("anonymous", "", kind=Kind.ANONYMOUS)
idn_gateway = load_or_create_key(
    "gateway-abroad", "xn--fa-hia.xn--bcher-kva.xn--e28h.test", kind=Kind.GATEWAY
)
locked = load_or_create_key("locked", "bob@a.test", PASSPHRASE)
bob_keys = {
    scheme: load_or_create_key(f"bob-{scheme}", "bob@a.test", scheme=scheme) for scheme in Scheme
}
bob = bob_keys[Scheme.HYBRID]
TRUSTED = [
    "alice",
    "alice-rsa-pss",
    "mallory",
    "gateway",
    "gateway-abroad",
    "anonymous",
    "alice-expired",
]
valid_builder = ContainerBuilder(alice, bob, encode_literal(MESSAGE))
index = []


def add_case(name, expect, data, message=None, key="bob-hybrid", **members):
    data = data.build_container() if isinstance(data, ContainerBuilder) else data
    file = name + (".eml" if name.startswith("mail-") else ".twinseal")
    if not (VECTORS_DIRECTORY / "cases" / file).exists():
        (VECTORS_DIRECTORY / "cases" / file).write_bytes(data)
    credential = {"code": members.pop("code")} if "code" in members else {"key": f"{key}.key"}
    entry = {"file": file, **credential, "expect": expect, **members}
    if message is not None:
        entry["sha256"] = hashlib.sha256(message).hexdigest()
    index.append(entry)


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset:][1:]


def build_with_records(*records):
    return valid_builder.replace_fields(records=b"".join(records))
