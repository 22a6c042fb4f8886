import hashlib
import io
import json
from functools import cache
from pathlib import Path

import pytest

from twinseal.access_code import AccessCode, InvalidAccessCodeError
from twinseal.errors import BadKeyError, OpenFailedError, Stage
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.mail.dates import parse_date
from twinseal.opening import open_to_spool
from twinseal.trust import RetiredStatus, trust_keys

VECTORS = Path(__file__).parents[2] / "vectors"
INDEX = json.loads((VECTORS / "index.json").read_text())
TRUST = trust_keys(load_public_key(VECTORS / "keys" / name) for name in INDEX["trusted"])


@cache
def load_keys(name, passphrase):
    return load_keyring(VECTORS / "keys" / name, lambda: passphrase).keys


@pytest.mark.parametrize("block_size", [1 << 22, 97])
@pytest.mark.parametrize("case", INDEX["cases"], ids=lambda case: case["file"])
def test_open_matches_vector(case, block_size):
    data = (VECTORS / "cases" / case["file"]).read_bytes()
    blocks = [data[offset : offset + block_size] for offset in range(0, len(data), block_size)]
    code, spool = case.get("code"), io.BytesIO()
    keys = [AccessCode.parse(code)] if code else load_keys(case["key"], case.get("passphrase"))
    trust = (lambda _signer: RetiredStatus(case["retired"])) if "retired" in case else TRUST
    try:
        opened = open_to_spool(blocks, spool, keys, trust, addresses=case.get("addresses", ()))
    except OpenFailedError as error:
        assert error.stage == case["expect"]
    else:
        assert ("verified" if opened.verdict.verified else "unverified") == case["expect"]
        assert hashlib.sha256(spool.getvalue()).hexdigest() == case["sha256"]


@pytest.mark.parametrize("case", INDEX["codes"], ids=lambda case: ascii(case["typed"]))
def test_access_code_parse_matches_vector(case):
    if "code" in case:
        code = AccessCode.parse(case["typed"])
        assert (code.text, code.token, code.handle) == (case["code"], case["token"], case["handle"])
    else:
        with pytest.raises(InvalidAccessCodeError):
            AccessCode.parse(case["typed"])


@pytest.mark.parametrize("case", INDEX["key_files"], ids=lambda case: case["file"])
def test_load_keyring_matches_vector(case):
    path = VECTORS / "key_files" / case["file"]
    if case["expect"] == "valid":
        assert load_keyring(path, lambda: case["passphrase"]).current.public.name == "bob@a.test"
    else:
        with pytest.raises(BadKeyError, match="duplicate JSON member"):
            load_keyring(path, lambda: case["passphrase"])


@pytest.mark.parametrize("case", INDEX["dates"], ids=lambda case: ascii(case["text"][:60]))
def test_parse_date_matches_vector(case):
    assert parse_date(case["text"]) == case.get("time")


def test_vectors_cover_every_failure_stage():
    failing = [case["expect"] for case in INDEX["cases"] if "sha256" not in case]
    assert set(failing) == set(Stage)
    assert len(failing) > len(INDEX["cases"]) / 2
    files = {path.name for path in (VECTORS / "cases").iterdir()}
    assert files == {case["file"] for case in INDEX["cases"]}
