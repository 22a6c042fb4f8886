"""Each benchmark suite runs beside its real peers. No test asserts a speed."""

import json
import os

import pytest

from support.programs import require_program, run_twinseal
from twinseal_loadtest.bench.suites.registry import SUITES

# Separate runs, so that no test comes near the timeout under load.
SERVER_SUITES = (
    "exim",
    "gateway",
    "paths",
    "scaling",
    "stalls",
    "keyserver",
    "tracking",
    "console",
    "accounts",
    "policy",
)
CLIENT_SUITES = {
    "addon": "add-on",
    "reading": "search",
    "reader": "reader",
    "links": "link",
}  # a word in a figure
OTHER_SUITES = [name for name in SUITES if name not in (*SERVER_SUITES, *CLIENT_SUITES)]


def run_bench(directory, *suites):
    for program in ("gpg", "openssl", "exim4"):
        require_program(program)
    run_twinseal("bench", *suites, "--quick", "--runs", 1, "--json", directory / "bench.json")
    figures = json.loads((directory / "bench.json").read_text())["figures"]
    assert figures
    for figure in figures:
        is_difference = figure["name"] == "metrics, 4 KB"
        assert figure["value"] is not None and (is_difference or figure["value"] > 0), figure
    return {figure["name"]: figure for figure in figures}


@pytest.mark.slow
def test_command_is_compared_with_the_fastest_peer(tmp_path):
    sealing = run_bench(tmp_path, *OTHER_SUITES)["seal, command, 500 MB"]
    twinseal_seconds, *peers = (min(runs) for runs in sealing["seconds"].values())
    assert [name.split()[0] for name in sealing["seconds"]] == ["Twinseal", "GnuPG", "OpenSSL"]
    assert sealing["ratios"]["fastest"] == min(peers) / twinseal_seconds
    assert sealing["value"] == sealing["ratios"]["median"]


@pytest.mark.slow
def test_server_suites_give_figures(tmp_path):
    assert "through Exim, 500 MB" in run_bench(tmp_path, *SERVER_SUITES)


@pytest.mark.slow
@pytest.mark.parametrize("suite", CLIENT_SUITES)
def test_client_suites_give_figures(tmp_path, suite):
    assert any(CLIENT_SUITES[suite] in name for name in run_bench(tmp_path, suite))


def test_divided_inputs_are_labelled_and_have_no_target(tmp_path):
    path = tmp_path / "bench.json"
    process = run_twinseal("bench", "content", "--divide", 500, "--runs", 1, "--json", path)
    assert b"1/500 of: scan, ASCII text" in process.stdout
    assert {each["target"] for each in json.loads(path.read_text())["figures"]} == {None}


def test_missing_peer_is_reported():
    process = run_twinseal(
        "bench", "shapes", "--quick", "--runs", 1, env=os.environ | {"PATH": "/none"}
    )
    assert b"OpenSSL is missing" in process.stdout
