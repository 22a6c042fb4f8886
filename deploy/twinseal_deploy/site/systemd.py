"""Writes a site's systemd units, service accounts and permissions on secrets."""

from collections import defaultdict
from pathlib import Path

from twinseal.io.output import write_file
from twinseal_deploy.site.model import Site
from twinseal_deploy.site.roles import ROLES, list_role_files
from twinseal_deploy.site.tracker import get_tracker_account

_ACCOUNTS = {
    "gateway": "twinseal-gateway",
    "keyserver": "twinseal-keyserver",
    "exim": "Debian-exim",
}


def write_units(site: Site) -> None:
    directory = site.directory
    writable = {
        "gateway": [directory / "cache"],
        "keyserver": [(directory / site.database_file).parent],
    }
    if site.mta == "postfix":
        writable["gateway"].append(site.postfix_queue / "twinseal")
    elif site.mta == "exim":
        writable["exim"] = [directory / name for name in ("spool", "log", "mail")]
    readers: defaultdict[Path, list[str]] = defaultdict(list)
    accounts = _ACCOUNTS | {"exim": get_tracker_account(site)}  # on Postfix, only the tracker
    for role in ROLES:
        for path in list_role_files(role, directory):
            if path.is_file() and (path.suffix == ".key" or not path.stat().st_mode & 0o004):
                readers[path].append(accounts[role])

    owners = {path: _ACCOUNTS[role] for role, paths in writable.items() for path in paths}
    files = {
        "sysusers.conf": site.render_template("systemd/sysusers"),
        "tmpfiles.conf": site.render_template(
            "systemd/tmpfiles", secrets=readers, directories=owners
        ),
    }
    if "exim" in writable:
        files["logrotate.conf"] = site.render_template("systemd/logrotate")
    for role, paths in writable.items():
        files[f"twinseal-{role}.service"] = site.render_template(
            "systemd/service", name=role, account=_ACCOUNTS[role], writable=paths
        )
    files["twinseal-tracker.service"] = site.render_template("systemd/tracker-service")
    (directory / "systemd").mkdir(exist_ok=True)
    for name, text in files.items():
        write_file(directory / "systemd" / name, text)
