"""Renders an existing site's files with this release's templates, and keeps the admin's edits."""

import hashlib
import re
import stat
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from tomlkit import TOMLDocument

from twinseal.config import ConfigError
from twinseal.io.output import write_file
from twinseal_deploy.runtime.containers import render_dovecot_conf, render_prometheus_files
from twinseal_deploy.site import originals, rule_upgrade, tracker
from twinseal_deploy.site.alerting import add_alerting_section
from twinseal_deploy.site.files import parse_toml, read_site_file, rewrite_file
from twinseal_deploy.site.init import get_console_endpoint
from twinseal_deploy.site.merge import (
    ACL_SECTION,
    POSTFIX_SECTION,
    ROUTER_SECTION,
    MergeResult,
    merge_edits,
)
from twinseal_deploy.site.model import Site
from twinseal_deploy.site.policies import plan_policy_upgrade
from twinseal_deploy.site.reading import GATEWAY_HOSTS, read_site
from twinseal_deploy.site.relocation import plan_relocation
from twinseal_deploy.site.rendering import MTA_FILES, has_template
from twinseal_milter.settings import ServiceSettings

BACKUP_SUFFIX = ".before-upgrade"
EXIM_DIRECTORY = Path("/etc/exim4")
DEBIAN_MAIN = "conf.d/main/01z_twinseal"
_FORWARD_UNIT = "twinseal-forward.service"
# Version 0.1 saved no originals, so these templates render them.
_RELEASED_TEMPLATES = "0.1/"
# By template, for the files whose syntax no `begin` line announces.
_SECTIONS = {
    "exim4/acl": ACL_SECTION,
    **dict.fromkeys(
        ["exim4/router", "exim4/forward-router", "exim4/mailbox-router"], ROUTER_SECTION
    ),
    **dict.fromkeys(["postfix-main.cf", "postfix-master.cf"], POSTFIX_SECTION),
}
# Of prometheus.yml as version 0.1 wrote it under Compose. An edited one only gains `alerting`.
_STATIC_PROMETHEUS_SHA256 = "86f79446f04b597c34cfdf38cc639634f731119b39585dfb5e652d94ccef17ef"
# Lines whose value is the admin's, even where this release renders another.
_EDITABLE_LINES = (
    "(?:# )?CONTENT_CHECKS =",
    "(?:# )?TWINSEAL_NO_PRECHECK =",
    GATEWAY_HOSTS,
    "local_interfaces =",
    "domainlist (?:local|twinseal)_domains =",
    *(f"(?:# )?{name} =" for name in ("SERVICE_CERTIFICATE", "TENANT_FIELD", "TENANT_VALUE")),
    "domainlist twinseal_same_accounts =",
    "hostlist twinseal_relays =",
    "addresslist twinseal_users =",
)


@dataclass
class UpgradePlan:
    directory: Path
    files: dict[Path, str] = field(default_factory=dict)  # the new text of each that would change
    renderings: dict[str, str] = field(default_factory=dict)  # before the merge, by file name
    merges: dict[Path, MergeResult] = field(default_factory=dict)  # by the path that was edited
    activated_rules: list[str] = field(default_factory=list)


def plan_upgrade(directory: Path, exim_directory: Path = EXIM_DIRECTORY) -> UpgradePlan:
    config = directory / "gateway.toml"
    document = parse_toml(config)
    plan = UpgradePlan(directory, activated_rules=rule_upgrade.describe_activated_rules(document))
    rule_upgrade.convert_rules(document)
    _validate_settings(config, document)
    site = read_site(directory, document.unwrap())
    _plan_mail_files(plan, site, exim_directory)
    files = plan.files | plan_policy_upgrade(directory) | _plan_console(site) | _plan_units(site)
    if site.in_containers:
        files |= _plan_prometheus(directory)
    elif site.mta == "debian-exim":
        main_text = read_site_file(_find_edited_file(site, DEBIAN_MAIN, exim_directory))
        rule_upgrade.convert_exim_users(document, main_text)
    elif site.mta == "postfix":
        document["milter"].setdefault("forward_socket", str(site.forward_socket))
        if (path := directory / "systemd/tmpfiles.conf").exists():
            # That line takes Postfix's group from a running gateway's sockets.
            sockets = directory / document.unwrap()["milter"]["sockets"]
            files[path] = re.sub(
                rf'(?m)^Z "{re.escape(str(sockets))}" .*\n', "", read_site_file(path)
            )
    files[config] = document.as_string()
    files |= plan_relocation(directory, files)
    files |= tracker.plan_tracker_upgrade(site, files)
    plan.files = {
        path: text
        for path, text in files.items()
        if not path.exists() or read_site_file(path) != text
    }
    return plan


def apply_upgrade(plan: UpgradePlan) -> None:
    for name, text in plan.renderings.items():
        originals.save_original(plan.directory, name, text)
    if plan.directory / tracker.CONFIG_NAME in plan.files:
        tracker.add_tracker_secret(plan.directory)  # no part of the plan, which is printed
    for path, text in plan.files.items():
        if path.exists():
            backup_path, mode = Path(f"{path}{BACKUP_SUFFIX}"), stat.S_IMODE(path.stat().st_mode)
            write_file(backup_path, path.read_bytes().decode(), mode=mode, replace=True)
            rewrite_file(path, text)
        else:
            path.parent.mkdir(exist_ok=True)
            write_file(path, text, mode=0o644)


def _plan_mail_files(plan: UpgradePlan, site: Site, exim_directory: Path) -> None:
    templates = dict(MTA_FILES[site.mta])
    dkim_files = [name for each in site.domains for name in site.get_dkim_files(each).values()]
    if all((site.directory / name).exists() for name in dkim_files):  # not after a rotation
        templates["dns.txt"] = "dns.txt"
    if site.in_containers:
        templates["dovecot.conf"] = "dovecot.conf"
    for name, template in templates.items():
        render = render_dovecot_conf if name == "dovecot.conf" else Site.render_template
        text = plan.renderings[name] = render(site, template)
        if (path := _find_edited_file(site, name, exim_directory)).exists():
            bases = [*originals.load_originals(site.directory, name), text]
            if has_template(_RELEASED_TEMPLATES + template):
                bases.append(render(site, _RELEASED_TEMPLATES + template))
            plan.merges[path] = _merge_file(path, bases, text, _SECTIONS.get(template, ""))
            text = plan.merges[path].text
        plan.files[site.directory / name] = text


def _find_edited_file(site: Site, name: str, exim_directory: Path) -> Path:
    """An admin edits a drop-in where it is installed."""
    is_installed = site.mta == "debian-exim" and (exim_directory / name).exists()
    return (exim_directory if is_installed else site.directory) / name


def _merge_file(path: Path, bases: list[str], new_text: str, section: str) -> MergeResult:
    """Merge with that rendering in `bases` which differs least from the file at `path`."""
    edited_text = read_site_file(path)
    base_text = min(
        (_copy_editable_lines(edited_text, each) for each in bases),
        key=lambda each: len({*each.splitlines()} ^ {*edited_text.splitlines()}),
    )
    return merge_edits(base_text, edited_text, _copy_editable_lines(edited_text, new_text), section)


def _copy_editable_lines(old_text: str, new_text: str) -> str:
    for start in _EDITABLE_LINES:
        pattern = re.compile(rf"(?m)^{start}((?:.*\\\n)*.*)")
        if (old := pattern.search(old_text)) and (new := pattern.search(new_text)):
            old_start = old_text.rfind("\n", 0, old.start(1)) + 1
            new_start = new_text.rfind("\n", 0, new.start(1)) + 1
            new_text = (
                new_text[:new_start] + old_text[old_start : old.end()] + new_text[new.end() :]
            )
    return new_text


def _plan_prometheus(directory: Path) -> dict[Path, str]:
    path = directory / "prometheus.yml"
    if hashlib.sha256(path.read_bytes()).hexdigest() == _STATIC_PROMETHEUS_SHA256:
        return {directory / name: text for name, text in render_prometheus_files().items()}
    return {path: add_alerting_section(read_site_file(path))}


def _plan_units(site: Site) -> dict[Path, str]:
    """Point each unit at this Python, and add the directives that version 0.1 lacked."""
    files = {}
    for role in ("gateway", "keyserver", "exim", "tracker"):
        if (path := site.directory / f"systemd/twinseal-{role}.service").exists():
            text = read_site_file(path)
            if role == "exim" and "exim_spool" not in text:
                unit = site.render_template("systemd/service", name=role, account="", writable=[])
                (line,) = re.findall(r"(?m)^ExecStartPre=.*\n", unit)
                text = text.replace("\nExecStart=", f"\n{line}ExecStart=", 1)
            if role == "gateway" and site.mta == "postfix" and _FORWARD_UNIT not in text:
                # It stops with the gateway (PartOf=), which defers local mail without it.
                text = re.sub(r"(?m)^\[Unit\].*\n", rf"\g<0>Wants={_FORWARD_UNIT}\n", text)
            files[path] = re.sub(r'"[^"]+"(?= -m twinseal_)', f'"{sys.executable}"', text)
    return files


def _plan_console(site: Site) -> dict[Path, str]:
    """Add `[console]`, unless an admin has it already, or has commented it out."""
    path = site.directory / "keyserver.toml"
    if not path.exists() or "[console" in (text := read_site_file(path)):
        return {}
    if "console" in parse_toml(path):
        return {}
    table = replace(site, console=get_console_endpoint(site)).render_template("console.toml")
    return {path: f"{text.rstrip()}\n\n{table}"}


def _validate_settings(path: Path, document: TOMLDocument) -> None:
    """Validate `document` in place of `path`, on a host that has the gateway's secrets."""
    key_names = document.unwrap().get("domain_keys")
    if isinstance(key_names, list) and key_names and not (path.parent / key_names[0]).exists():
        return
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f"{path.name}.") as file:
        file.write(document.as_string())
        file.flush()
        try:
            ServiceSettings.load(Path(file.name))
        except ConfigError as error:
            raise ConfigError(
                *(each.replace(file.name, str(path)) for each in error.args)
            ) from None
