"""The tracker's files, for a new site and for one that an earlier release wrote."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import tomlkit

from twinseal.io.output import write_file
from twinseal_deploy.site.files import copy_ownership, parse_toml

if TYPE_CHECKING:
    from twinseal_deploy.site.model import Site

CONFIG_NAME, SECRET_NAME = "tracker.toml", "tracking.secret"
UNIT_NAME = "systemd/twinseal-tracker.service"


def render_tracker_config(site: Site) -> str:
    """It reaches the key server as the gateway does."""
    pin = parse_toml(site.directory / "gateway.toml")["keyserver"].unwrap()
    return site.render_template(CONFIG_NAME, pin=tomlkit.dumps(pin))


def plan_tracker_upgrade(site: Site, planned: dict[Path, str]) -> dict[Path, str]:
    """The files that add the tracker. `planned` has the other changes, which these include."""
    directory, server_config = site.directory, site.directory / "keyserver.toml"
    if (directory / CONFIG_NAME).exists() or "keyserver" not in parse_toml(
        directory / "gateway.toml"
    ):
        return {}
    files = {directory / CONFIG_NAME: render_tracker_config(site)}
    if server_config.exists():
        document = tomlkit.parse(planned.get(server_config) or server_config.read_text("utf-8-sig"))
        document.setdefault("tracking", tomlkit.table()).setdefault("secret_file", SECRET_NAME)
        files[server_config] = document.as_string()
    if (tmpfiles := directory / "systemd/tmpfiles.conf").exists():
        files[directory / UNIT_NAME] = site.render_template("systemd/tracker-service")
        line = (
            f'z "{directory / SECRET_NAME}" 0640 twinseal-keyserver {get_tracker_account(site)}\n'
        )
        files[tmpfiles] = (planned.get(tmpfiles) or tmpfiles.read_text()) + line
    return files


def get_tracker_account(site: Site) -> str:
    return "root" if site.mta == "postfix" else "Debian-exim"


def add_tracker_secret(directory: Path) -> None:
    """Give it the owners that tmpfiles.conf would, so that the key server can still start."""
    if (path := directory / SECRET_NAME).exists():
        return
    server_secret, exim_secret = directory / "directory.secret", directory / "reinject.secret"
    has_units = (directory / "systemd").exists()
    write_file(path, secrets.token_urlsafe(32) + "\n", mode=0o600)
    if has_units and server_secret.exists():
        copy_ownership(path, server_secret.stat())
        is_postfix = (directory / "postfix-main.cf").exists()
        # A key server's own host has no reinject.secret, and no tracker.
        with suppress(PermissionError, FileNotFoundError):
            os.chown(path, -1, 0 if is_postfix else exim_secret.stat().st_gid)
            path.chmod(0o640)
