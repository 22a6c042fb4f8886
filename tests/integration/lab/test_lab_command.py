import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from twinseal.errors import TwinsealError
from twinseal_cli.commands.testing.lab import command
from twinseal_loadtest.report.files import load_report
from twinseal_loadtest.report.model import Finding, Measured, Table


def invoke_lab(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def get_tables_by_title(section):
    return {block.title: block for block in section.blocks if isinstance(block, Table)}


@pytest.mark.slow
def test_lab_quick_run_reports_all_five_papers(tmp_path):
    arguments = ["lab", "--quick", "--runs", "2", "--json", "also.json"]
    result = subprocess.run(
        [sys.executable, "-m", "twinseal_cli", *arguments], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    [report_directory] = tmp_path.glob("lab-*")
    assert f"{report_directory.name}/report.html".encode() in result.stdout
    assert (report_directory / "report.html").read_text().count("<svg") > 25
    summary, *papers = load_report(tmp_path / "also.json").sections
    assert [paper.title[:7] for paper in papers] == [f"Paper {n}" for n in range(1, 6)]
    for paper, (_, *counts) in zip(papers, summary.blocks[0].rows, strict=True):
        assert sum(map(int, counts)) == sum(isinstance(b, Finding) for b in paper.blocks) >= 4
        assert len(get_tables_by_title(paper)["Checked before timing"].rows) >= 4
    signing = get_tables_by_title(papers[4])["Signing"]
    first_row = dict(zip(signing.columns, signing.rows[0], strict=True))
    assert (len(first_row["ECNR"].samples), first_row["ECNR, published"].value) == (2, 0.057)
    assert any("1,024 / 192 bits: " in b for b in papers[3].blocks if isinstance(b, str))
    assert "interpreted" in get_tables_by_title(papers[3])["Total at equal length"].note


def test_lab_file_option_replaces_sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("twinseal_loadtest.report.charts.render_chart", lambda *_: "")
    (tmp_path / "-PDF [b] $x$").write_bytes(bytes(12_000_000))
    (tmp_path / "PDF").touch()
    result = invoke_lab(
        "--file=-PDF [b] $x$", "--file", "PDF", "--runs", 2, "-o", "a/b", "--json", "a/b/c"
    )
    assert result.exit_code == 0, result.exception
    _, paper = load_report(tmp_path / "a/b/c").sections
    for title in ("Memory to encrypt", "Memory to decrypt"):
        (name, *large), (_, *empty), _ = get_tables_by_title(paper)[title].rows
        assert name == "-PDF [b] $x$, 12 MB"
        assert all(isinstance(cell, Measured) for cell in large + empty)
        assert [cell.value for cell in large] == pytest.approx([24e6] * 4, rel=0.25)
        assert max(cell.value for cell in empty) < 3e6


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["6"], "'6' is not one of"),
        (["--runs", "1"], "not in the range"),
        (["--full", "--quick"], "exclude each other"),
        (["3", "--file", "large"], "only study 2"),
        (["--file", "large"], "up to 500 MB"),
        (["--file", "pipe"], "not a regular file"),
        (["-o", "large/report"], "cannot write in"),
        (["--json", "missing/report.json"], "cannot write in missing"),
    ],
)
def test_lab_rejects_invalid_arguments_before_running(
    arguments, expected_error, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with open("large", "wb") as file:
        file.truncate(500_000_001)
    result = invoke_lab(*arguments)
    assert result.exit_code
    assert expected_error in f"{result.output} {result.exception}"
    assert "Paper" not in result.output
    assert sorted(os.listdir()) == ["large", "pipe"]


@pytest.mark.parametrize("package", ["gmpy2", "fastecdsa", "ecdsa"])
def test_lab_prints_install_command_for_missing_dependency(package, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("twinseal_lab")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    error = invoke_lab().exception
    assert isinstance(error, TwinsealError)
    assert f"needs {package}" in str(error)
    assert "pip install ecdsa fastecdsa gmpy2" in str(error)
