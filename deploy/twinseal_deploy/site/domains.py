"""Adds a domain to an existing site, and keeps the admin's edits of its files."""

import re
from dataclasses import replace
from pathlib import Path

import tomlkit

from twinseal.config import ConfigError
from twinseal.keys.files import load_keyring
from twinseal_deploy.site.files import copy_ownership, parse_toml, rewrite_file
from twinseal_deploy.site.model import Site, get_added_key_name, get_domain_spellings
from twinseal_deploy.site.originals import save_original
from twinseal_deploy.site.provisioning import create_gateway_key, save_gateway_key, write_dkim_keys
from twinseal_deploy.site.reading import read_site
from twinseal_deploy.site.upgrade import DEBIAN_MAIN
from twinseal_gateway.keys.files import load_domain_keys
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.server import open_database
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings


def add_domain(directory: Path, domain: str, exim_directory: Path | None = None) -> None:
    """`exim_directory` has the installed drop-ins, if the site's MTA is Debian's Exim."""
    settings = ServiceSettings.load(directory / "gateway.toml")
    if domain in load_domain_keys(settings.domain_keys):
        raise ConfigError(f"{domain} is already a domain of this site")
    site = read_site(directory, parse_toml(directory / "gateway.toml").unwrap())
    site = replace(site, other_domains=[*site.other_domains, domain])
    files = _plan_exim_files(site, domain, exim_directory) | _plan_settings(site, domain)
    _create_keys(site, domain, settings.domain_keys[0])
    files[directory / "dns.txt"] = site.render_template("dns.txt")
    save_original(directory, "dns.txt", files[directory / "dns.txt"])
    if (tmpfiles := directory / "systemd/tmpfiles.conf").exists():
        files[tmpfiles] = tmpfiles.read_text() + "".join(
            f'z "{directory / name}" 0600 twinseal-gateway twinseal-gateway\n'
            for name in _list_secret_files(site, domain)
        )
    for path, text in files.items():
        rewrite_file(path, text)


def _list_secret_files(site: Site, domain: str) -> list[str]:
    return [get_added_key_name(domain), *site.get_dkim_files(domain).values()]


def _plan_exim_files(site: Site, domain: str, exim_directory: Path | None) -> dict[Path, str]:
    paths, names = list[Path](), list[str]()
    if site.mta == "exim":
        paths, names = [site.directory / "exim.conf"], ["local_domains", "other_domains"]
    elif site.mta == "debian-exim":
        roots = [site.directory, *filter(None, [exim_directory])]
        paths = [path for root in roots if (path := root / DEBIAN_MAIN).exists()]
        names = ["twinseal_domains"]
    files = {}
    for path in paths:
        text = path.read_text()
        for name in names:
            if not (match := re.search(rf"(?m)^domainlist {name} =((?:.*\\\n)*.*)", text)):
                raise ConfigError(f"{path} has no domainlist {name}; run `twinseal upgrade` first")
            if domain in re.split(r"[\s:\\]+", match[1]) and site.mta == "exim":
                raise ConfigError(
                    f"{domain} is in {name} of {path}, so it shares the first domain's mailboxes;"
                    " remove it there, and give its addresses aliases"
                )
            items = [*filter(None, [match[1].strip()]), *get_domain_spellings(domain)]
            text = f"{text[: match.start(1)]} {' : '.join(items)}{text[match.end(1) :]}"
        files[path] = text
    return files


def _plan_settings(site: Site, domain: str) -> dict[Path, str]:
    """Extend each list that has the whole first domain. gateway.toml is last: it ends a retry."""
    server_path, gateway_path = site.directory / "keyserver.toml", site.directory / "gateway.toml"
    server, gateway = parse_toml(server_path), parse_toml(gateway_path)
    if domain not in server["domains"]:
        server["domains"].append(domain)
    gateway["domain_keys"].append(get_added_key_name(domain))
    for table, key in ((gateway, "coverage"), (gateway.get("senders", {}), f"relay@{site.domain}")):
        patterns = [table[key]] if isinstance(table.get(key), str) else list(table.get(key, []))
        if {site.domain, f"*@{site.domain}"} & {each.lower() for each in patterns}:
            table[key] = [*patterns, domain]
    signers = gateway.setdefault("dkim", {}).setdefault("sign", tomlkit.aot())
    for selector, name in site.get_dkim_files(domain).items():
        signers.append({"domain": domain, "selector": selector, "key": name})
    return {server_path: server.as_string(), gateway_path: gateway.as_string()}


def _create_keys(site: Site, domain: str, first_key_path: Path) -> None:
    """Create and publish the keys. A retry reuses those that an interrupted run has saved."""
    path = site.directory / get_added_key_name(domain)
    server_settings = KeyServerSettings.load(site.directory / "keyserver.toml")
    server_settings = server_settings.model_copy(update={"domains": [domain]})
    database = open_database(server_settings)
    try:
        if not path.exists():
            scheme = load_keyring(first_key_path).current.public.scheme or site.scheme
            with database.begin_write("domains add") as transaction:
                registry = Registry(server_settings, database)
                key = create_gateway_key(registry, transaction, domain, scheme)
                save_gateway_key(site, path, key)
    finally:
        database.engine.dispose()
    write_dkim_keys(site, domain)
    for name in _list_secret_files(site, domain):  # so that a running gateway can read them
        copy_ownership(site.directory / name, first_key_path.stat())
