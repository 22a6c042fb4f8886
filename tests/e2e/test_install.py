"""Installs from a wheel and from a git URL, and runs each outside the checkout."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen
from zipfile import ZipFile

import pytest

from support.programs import require_program, skip_or_fail
from support.sandbox import wait_until
from twinseal_sandbox.programs import DEBIAN_ROOT, Daemon

ROOT = Path(__file__).parents[2]
CONSTRAINTS = ROOT / "constraints.txt"
NO_COMPILER = {"CC": "false", "CXX": "false"}


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run_command("git", "init", "-q", cwd=copy)
    run_command("git", "add", ".", cwd=copy)
    run_command(
        "git", "-c", "user.name=test", "-c", "user.email=t@a.test", "commit", "-qm.", cwd=copy
    )
    return copy


@pytest.fixture(scope="module")
def environment_without_node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bin")
    (directory / "git").symlink_to(shutil.which("git"))
    return os.environ | NO_COMPILER | {"PATH": str(directory)}


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, repository, environment_without_node, tmp_path_factory):
    """The installed `twinseal`. The git URL is installed on the latest Python."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run_command(
            sys.executable, "-m", "build", "--outdir", directory, repository
        )  # through the sdist
        (package,) = directory.glob("*.whl")
        python, environment = sys.executable, environment_without_node
    else:
        package = f"git+file://{repository}"
        python, environment = find_latest_python(), os.environ | NO_COMPILER
    run_command(python, "-m", "venv", directory / "venv")
    pip = directory / "venv/bin/pip"
    run_command(pip, "install", "-q", "--no-compile", "-c", CONSTRAINTS, package, env=environment)
    (directory / "venv/debian").symlink_to(DEBIAN_ROOT)  # in place of an installed Exim
    return pip.with_name("twinseal")


def find_latest_python():
    """Outside the checkout, so that pyenv does not apply .python-version."""
    python = shutil.which("python3.15") or skip_or_fail("Python 3.15")
    return run_command(python, "-c", "import sys; print(sys.executable)", cwd="/").strip()


@pytest.mark.slow
def test_an_installed_copy_runs_the_demo_through_exim(command, tmp_path):
    require_program("exim4", "exim")
    output = run_command(command, "demo", "--exim", "--size", "40", cwd=tmp_path)
    assert "Identical to the original" in output


@pytest.mark.slow
def test_an_installed_copy_serves_the_addon_and_the_reader(command, tmp_path):
    description = tmp_path / "box/sandbox.json"
    sandbox = Daemon([command, "sandbox", description.parent], None, tmp_path / "log", cwd=tmp_path)
    sandbox.start(wait=False)
    try:
        wait_until(description.exists, 90)
        settings = json.loads(description.read_text())
        context = ssl.create_default_context(cafile=settings["ca"])
        addon, bridge, page = (
            urlopen(f"{settings['keyserver']}/{name}", context=context).read()
            for name in ("twinseal.xpi", "twinseal-bridge.xpi", "read")
        )
    finally:
        sandbox.stop()
    assert "Twinseal" in ZipFile(BytesIO(addon)).read("_locales/en/messages.json").decode()
    assert b"bridge@twinseal" in ZipFile(BytesIO(bridge)).read("manifest.json")
    assert b"message.twinseal" in page


def test_the_command_installs_without_node(repository, environment_without_node, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path]
    run_command(*install, f"git+file://{repository}", env=environment_without_node)
    assert not (tmp_path / "twinseal_keyserver/twinseal.xpi").exists()
    keygen = ["keygen", "alice@a.test", "--no-passphrase", "-o", "alice.key"]
    run_command(sys.executable, "-m", "twinseal_cli", *keygen, cwd=tmp_path)
    assert (tmp_path / "alice.key.pub").exists()
