"""Public keys and key files: Python and TypeScript must accept the same ones.

After `c` come a public key's claims, which are then signed; after `t`, a token; else a key file.
"""

import base64
import json

from joserfc import jws
from joserfc.jwk import ECKey

from fuzz.inputs import encode_repeat, expand_repeats, require_invariant
from fuzz.targets.opening import KEYS
from fuzz.typescript import VECTORS
from twinseal.errors import BadKeyError
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import PublicKey, Role

DICTIONARY = [
    *(bytes([each]) for each in b'{}[]",:.\\~=-_ \n0'),
    *(b"null", b"true", b'""', b"[]", b"{}", b"-1", b"-0", b"1.0", b"1e3", b"1e999", b"NaN"),
    *(b"\\ud800", b"\\u0000", b"\xff", b"\xef\xbb\xbf", b'"d":"AA",', b'"__proto__":{},', b"AA"),
    *(b"person", b"gateway", b"recovery", b"directory", b"anonymous", b"hybrid", b"rsa", b"ecc"),
    *(b'"expires":1,', b'"kind":[],', b"P-384", b"9" * 20, encode_repeat(b"[", 500)),
]
_SIGNER = KEYS["alice"]


def sign_payload(typ, payload, key):
    """Sign `payload` as it is, without the product's encoder."""
    identity = ECKey.import_key(key.jwks[Role.IDENTITY])
    registry = jws.JWSRegistry()
    return jws.serialize_compact({"alg": "ES256", "typ": typ}, payload, identity, registry=registry)


def generate_seeds():
    for name in ("alice", "bob-post-quantum", "bob-ecc", "gateway", "recovery", "anonymous"):
        token = KEYS[name].public.token
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        yield b"c" + json.dumps(claims | {"identity": _get_public_identity()}).encode()
    yield b"t" + KEYS["anonymous"].public.text.encode()
    for name in ("anonymous", "bob-ecc"):
        yield b"f" + (VECTORS / "keys" / f"{name}.key").read_bytes()


def _get_public_identity():
    return {name: value for name, value in _SIGNER.jwks[Role.IDENTITY].items() if name != "d"}


def _parse_in_python(is_file, text):
    try:
        keys = Keyring.parse(text, str).keys if is_file else []
        public_keys = [key.public for key in keys] or [PublicKey.parse(text)]
    except BadKeyError:
        return {"outcome": "invalid"}
    return {"outcome": "valid", "fingerprints": [key.fingerprint for key in public_keys]}


def check_input(data, typescript):
    kind, content = data[:1], expand_repeats(data[1:])
    is_file = kind not in (b"c", b"t")
    if kind == b"c":
        text = sign_payload("twinseal-key-v1", content, _SIGNER)
    else:
        text = content.decode(errors="replace").strip("\ufeff")  # as read from a file
    python_result = _parse_in_python(is_file, text)
    call = "parseKeyFile" if is_file else "parsePublicKey"
    typescript_result = typescript.call_function(call, text.encode())
    subject = "key file" if is_file else "public key"
    require_invariant(
        python_result == typescript_result,
        f"{subject}: Python says {python_result['outcome']}, TypeScript does not",
    )
    return f"{python_result['outcome']} {subject}"
