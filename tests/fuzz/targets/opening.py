"""Opens one container in Python and in TypeScript, and requires equal results."""

import hashlib
import io

from fuzz.inputs import require_invariant, split_into_blocks
from fuzz.typescript import VECTORS
from twinseal.access_code import AccessCode
from twinseal.errors import OpenFailedError
from twinseal.keys.files import load_keyring
from twinseal.opening import open_to_spool
from twinseal.trust import TrustStatus

CODE = "0125-68MA-CFHK-RWXY-3479-0A1M"
ADDRESSES = ["dan@a.test", "carol+x@a.test"]
KEYS = {
    path.stem: load_keyring(path).current
    for path in sorted((VECTORS / "keys").glob("*.key"))
    if path.stem != "locked"
} | {"code": AccessCode.parse(CODE)}
_CHUNK_BYTES = 16384


def _open_in_python(blocks, key):
    spool = io.BytesIO()
    try:
        opened = open_to_spool(
            blocks, spool, [KEYS[key]], lambda _signer: TrustStatus.TRUSTED, addresses=ADDRESSES
        )
    except OpenFailedError as error:
        return {"outcome": str(error.stage)}, b""
    return {
        "outcome": "verified" if opened.verdict.verified else "unverified",
        "sha256": hashlib.sha256(spool.getvalue()).hexdigest(),
        "signer": opened.contents.signer.fingerprint,
        "author": opened.verdict.author,
    }, spool.getvalue()


def compare_open_results(container, key, split_pattern, typescript, *, damaged=False):
    """Return the outcome and the decrypted message."""
    python_result, message = _open_in_python(split_into_blocks(container, split_pattern), key)
    typescript_result = typescript.call_function(
        "open", container, key=key, code=CODE, addresses=ADDRESSES
    )
    outcomes = python_result["outcome"], typescript_result["outcome"]
    # A reader may decrypt ahead, so either of two errors in one payload may be reported.
    both_fail = "sha256" not in python_result | typescript_result
    if not (damaged and len(container) > _CHUNK_BYTES and both_fail and "payload" in outcomes):
        kind = "Python says {}, TypeScript {}".format(*outcomes)
        kind += "".join(
            f", {name} differs"
            for name in python_result
            if python_result[name] != typescript_result.get(name)
        )
        require_invariant(
            python_result == typescript_result, kind, python_result, typescript_result
        )
    return python_result["outcome"], message
