"""A short, seeded run of each fuzz target, without coverage so that atheris is not needed."""

import random
from collections import Counter
from importlib import import_module

import pytest

from fuzz.inputs import mutate_input
from fuzz.targets import TARGETS, bdat
from fuzz.typescript import TypeScriptProcess

INPUT_COUNTS = {
    "container": 200,
    "records": 200,
    "mail": 1500,
    "data": 700,
    "bdat": 700,
    "smime": 600,
}
DEFAULT_INPUT_COUNT = 40


@pytest.fixture(scope="module")
def typescript():
    yield (node := TypeScriptProcess(max_cpu_seconds=60))
    node.stop()


@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_passes_on_mutated_seeds(name, typescript, monkeypatch):
    monkeypatch.delenv("TWINSEAL_CORPUS", raising=False)
    target, rng = import_module(f"fuzz.targets.{name}"), random.Random(1)

    def mutate_bytes(data):
        offset = rng.randrange(len(data) + 1)
        return data[:offset] + rng.randbytes(rng.randrange(2)) + data[offset + 1 :]

    all_seeds = list(target.generate_seeds())
    seeds = rng.choices(all_seeds, k=INPUT_COUNTS.get(name, DEFAULT_INPUT_COUNT))
    inputs = (mutate_input(seed, target.DICTIONARY, rng, mutate_bytes) for seed in seeds)
    outcomes = Counter(target.check_input(data, typescript) for data in inputs)
    if name not in INPUT_COUNTS:
        outcomes.update(target.check_input(data, typescript) for data in all_seeds)
    assert len(outcomes) >= 3, outcomes


@pytest.mark.parametrize("ending", [b"BDAT x\r\n", b"QUIT\r\n", b"WHAT\r\n" * 5])
def test_server_delivers_nothing_after_session_ends(ending):
    assert bdat.check_input(b"\1\0r" + ending + b"BDAT 1 LAST\r\nx", None) == "nothing delivered"
