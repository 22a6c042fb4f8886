"""Setup after a change to .env, and the script that runs the Compose testbed."""

import os
import shutil
import subprocess
import time

import pytest

from support.compose import create_project
from support.machine import CHECKOUT

FIRST_START = {
    "TWINSEAL_DOMAIN": "a.test",
    "TWINSEAL_WITHOUT_KEY": "plain",
    "TWINSEAL_MAIL_SERVICE": "mx.provider.test",
}


@pytest.fixture(scope="module")
def started_project(tmp_path_factory):
    with create_project(tmp_path_factory.mktemp("setup"), **FIRST_START) as project:
        project.start_services("setup")
        yield project


@pytest.fixture
def project(started_project, tmp_path):
    site = started_project.get_volume_path("site")
    names = ("gateway.toml", "exim.conf", "environment.json")
    subprocess.run(["cp", "-p", *names, tmp_path], cwd=site, check=True)
    yield started_project
    subprocess.run(["cp", "-p", *names, site], cwd=tmp_path, check=True)


def run_setup(project, expect=0, **changes):
    variables = [f"TWINSEAL_{name}={value}" for name, value in changes.items()]
    return project["setup"].run_command(
        *variables, "twinseal", "container", "setup", entrypoint=["env"], expect=expect
    )


def edit_file(project, name, old, new):
    text = project.run_admin("show", name)
    assert old in text
    project.run_admin("put", name, stdin=text.replace(old, new).encode())


def set_without_key(project, old, new):
    edit_file(project, "gateway.toml", f'without_key = "{old}"', f'without_key = "{new}"')


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("WITHOUT_KEY", "refuse", "without_key in gateway.toml"),
        ("MAIL_SERVICE", "mx.other.test:2525", "route_list"),
        ("MAIL_SERVICE", "", "down --volumes"),
        ("DOMAIN", "b.test", "down --volumes"),
        ("HOSTNAME", "smtp.a.test", "down --volumes"),
    ],
)
def test_a_changed_variable_stops_setup(project, name, value, remedy):
    output = run_setup(project, expect=1, **{name: value})
    assert f"TWINSEAL_{name} in .env is now '{value}'" in output
    assert remedy in output


def test_setup_accepts_an_equivalent_spelling(project):
    spellings = {"DOMAIN": "A.test", "HOSTNAME": "mail.a.test", "WITHOUT_KEY": "Plain "}
    assert run_setup(project, **spellings, MAIL_SERVICE="MX.provider.test.:25") == ""


def test_setup_accepts_a_change_once_the_site_matches(project):
    changes = {"WITHOUT_KEY": "refuse", "MAIL_SERVICE": "mx.other.test"}
    run_setup(project, expect=1, **changes)
    set_without_key(project, "plain", "refuse")
    run_setup(project, expect=1, **changes)
    edit_file(project, "exim.conf", "mx.provider.test::", "mx.other.test::")
    run_setup(project, **changes)
    assert "TWINSEAL_WITHOUT_KEY" in run_setup(project, expect=1)


@pytest.mark.parametrize("has_record", [True, False])
def test_setup_preserves_an_edit_if_the_variable_is_unchanged(project, has_record):
    if not has_record:
        (project.get_volume_path("site") / "environment.json").unlink()
    set_without_key(project, "plain", "tls")
    run_setup(project)
    run_setup(project)
    assert '"plain"' not in (project.get_volume_path("gateway-files") / "gateway.toml").read_text()


def test_setup_detects_a_change_without_a_record(project):
    (project.get_volume_path("site") / "environment.json").unlink()
    assert "TWINSEAL_WITHOUT_KEY" in run_setup(project, expect=1, WITHOUT_KEY="refuse")
    run_setup(project)


# A stub of Docker, with a directory in place of the testbed's volume.
DOCKER = """#!/bin/sh
cd "$VOLUME"; echo "$*" >>commands
case "$*" in
  "compose run --rm testbed-sender -o "*) mkdir "$6"; echo "$8" >"$6/report.html"; exit $STATUS;;
  *"--entrypoint tar testbed-sender "*) shift 8; tar "$@";;
esac
"""


def test_each_testbed_run_leaves_its_own_report_and_no_container(tmp_path):
    shutil.copytree(CHECKOUT / "deploy/docker", tmp_path / "deploy/docker")
    (volume := tmp_path / "volume").mkdir()
    (volume / "docker").write_text(DOCKER)
    (volume / "docker").chmod(0o755)
    environment = {"PATH": f"{volume}:{os.defpath}", "VOLUME": str(volume)}
    for status in (0, 3):
        command = [tmp_path / "deploy/docker/run-testbed.sh", "--runs", str(status + 1)]
        assert subprocess.call(command, env=environment | {"STATUS": str(status)}) == status
        last_command = (volume / "commands").read_text().splitlines()[-1]
        assert last_command.endswith("rm --stop --force testbed-server testbed-reader")
        time.sleep(1)  # a directory is named by the second
    reports = sorted(tmp_path.glob("loadtest-*/report.html"))
    assert [path.read_text() for path in reports] == ["1\n", "4\n"]
