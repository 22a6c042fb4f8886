"""Reconstructs a `Site` from its files. It needs no secret, since each host has only its own."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinseal.config import ConfigError, Endpoint
from twinseal.keys.files import load_public_key
from twinseal_deploy.site.files import read_site_file
from twinseal_deploy.site.init import apply_production_defaults
from twinseal_deploy.site.model import Site, parse_added_domains
from twinseal_gateway.keys.files import load_domain_keys

# The start of the gateway transport's `hosts` line, and all that precedes it in that transport.
GATEWAY_HOSTS = r"(?:twinseal_)?gateway:\n(?:.*\n)*?  hosts = <;"


def read_site(directory: Path, settings: Mapping[str, Any]) -> Site:
    """Return the arguments of `init` that the mail server's files depend on.

    `settings` is the content of gateway.toml.
    """
    first_key, *other_keys = (directory / name for name in settings["domain_keys"])
    if first_key.exists():
        (domain,) = load_domain_keys([first_key])
    else:
        domain = load_public_key(Path(f"{first_key}.pub")).name
    dns_text = read_site_file(directory / "dns.txt")
    key_server_host = re.search(r"IN CNAME (\S+)\.", dns_text)
    site = Site(
        directory,
        domain,
        key_server_host[1] if key_server_host else f"mail.{domain}",
        other_domains=parse_added_domains(other_keys),
        max_message_bytes=settings.get("max_message_bytes", Site.max_message_bytes),
    )
    if "milter" in settings:
        return replace(site, mta="postfix")
    site = replace(site, lmtp=Endpoint.parse(settings["lmtp"]["address"]))
    if not (directory / "exim.conf").exists():
        return apply_production_defaults(replace(site, mta="debian-exim"))
    return _read_own_exim(site, "certificate" in settings["lmtp"])


def _read_own_exim(site: Site, has_remote_gateways: bool) -> Site:
    path = site.directory / "exim.conf"
    text = read_site_file(path)

    def find_value(pattern: str) -> str:
        if not (match := re.search(f"(?m){pattern}", text)):
            raise ConfigError(f"{path} has no line like {pattern!r}; compare it with a new site's")
        return match[1]

    def find_listener(macro: str) -> Endpoint:
        return Endpoint(find_value(rf"\[(\S+)\]:{macro}"), int(find_value(rf"^{macro} = (\d+)")))

    # A domain that an admin added by hand shares the first domain's users.
    other_domains = re.search(r"(?m)^domainlist other_domains =((?:.*\\\n)*.*)", text)
    separate_domains = re.split(r"[\s:\\]+", other_domains[1]) if other_domains else []
    hosts = find_value(rf"^{GATEWAY_HOSTS}((?:.*\\\n)*.*)")
    service = re.search(r"route_list = \* (\S+)::(\d+) byname", text)
    account = re.search(r"(?m)^exim_user = (\d+)\nexim_group = (\d+)", text)
    return replace(
        site,
        other_domains=[each for each in site.other_domains if each in separate_domains],
        hostname=find_value(r"^primary_hostname = (\S+)"),
        keyserver_name=site.hostname,
        mx=find_listener("MX_PORT"),
        submission=find_listener("SUBMISSION_PORT"),
        reinject=find_listener("REINJECT_PORT"),
        gateways=re.findall(r"[^\s;\\]+", hosts) * has_remote_gateways,
        mail_service=Endpoint(service[1], int(service[2])) if service else None,
        exim_account=(int(account[1]), int(account[2])) if account else None,
        in_containers="{eq{$tls_in_sni}{exim}}" in text,
    )
