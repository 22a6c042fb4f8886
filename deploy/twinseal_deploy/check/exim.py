"""Checks of Exim's version and configuration, as the installed binary reports them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from twinseal.config import ConfigError, Endpoint
from twinseal_deploy.check.findings import OUTDATED_CONFIGURATION, Finding, Findings, build_finding
from twinseal_deploy.check.precheck import check_precheck_relay
from twinseal_deploy.check.programs import Options, find_executable, run_command

_SAFE_VERSION, _SAFE_IN_DEBIAN_12 = (4, 100, 1), 12
_UNLIMITED_RETRY = "F,2600w,"
_REBUILD_IMAGE = "run `docker compose build --pull --no-cache`, then `docker compose up --wait`"
_SESSION_VARIABLE = re.compile(r"(?:\$\{?|def:)(authenticated_id|acl_[cm](?!_twinseal_)\w+)")
_UNITS = {"": 1, "K": 1024, "M": 1024**2, "G": 1024**3}


class Exim:
    """Queries Exim with `config` if that file exists, else with the system configuration."""

    def __init__(self, program: str, config: Path) -> None:
        self._command = [program, *(["-C", str(config)] if config.exists() else [])]
        self._account: dict[str, Any] = {}
        if config.exists() and os.getuid() == 0:  # Exim reads only its caller's configuration
            self._account = {"user": config.stat().st_uid, "group": config.stat().st_gid}

    def run_query(self, *arguments: str) -> str:
        return run_command(*self._command, *arguments, **self._account)

    @cached_property
    def options(self) -> Options:
        return Options("Exim", self.run_query("-bP"))

    @cached_property
    def transports(self) -> dict[str, Options]:
        return self._list_sections("transport")

    @cached_property
    def config_text(self) -> str:
        return self.run_query("-bP", "config")

    @property
    def gateway_transport(self) -> str:
        for name, options in self.transports.items():
            if "submitted" in options.get("authenticated_sender", ""):
                return name
        raise ConfigError("Exim has no transport to the gateway; install the files in conf.d")

    @property
    def _uses_drop_ins(self) -> bool:
        return self.gateway_transport.startswith("twinseal_")

    @property
    def gateways(self) -> list[str]:
        hosts = self.transports[self.gateway_transport]["hosts"].removeprefix("<;")
        return [host.strip() for host in hosts.split(";")]

    @property
    def mx_port(self) -> int | None:
        match = re.search(r"(?m)^MX_PORT=(\d+)", self.run_query("-bP", "macros"))
        return int(match[1]) if match else None

    @property
    def mail_service(self) -> Endpoint | None:
        match = re.search(r"route_list = \* (\S+)::(\d+) byname", self.config_text)
        return Endpoint(match[1], int(match[2])) if match else None

    @property
    def client_size_limit(self) -> int | None:
        """The drop-ins' size limit for clients.

        The SIZE advertised on loopback is the gateway's.
        """
        match = re.search(
            r"TWINSEAL_OWN_LIMIT=(\d+)([KMG]?)", self.run_query("-bP", "macros"), re.I
        )
        return int(match[1]) * _UNITS[match[2].upper()] if match else None

    def check_configuration(self, domain: str) -> Findings:
        yield self._check_version()
        yield self._check_outbound_route(domain)
        yield from self._check_alias_router(domain)
        yield from self._check_dkim_options()
        yield check_precheck_relay(self.config_text, self.options["exim_user"])
        if self._uses_drop_ins:  # beside a site's own routers
            yield from self._check_session_variables()
        unsafe_options = list(self._check_unsafe_options())
        yield from unsafe_options or [Finding("ok", "no unsafe settings")]

    def check_domains(self, domains: Sequence[str]) -> Findings:
        name = "twinseal_domains" if self._uses_drop_ins else "local_domains"
        for domain in domains:
            test = f"${{if match_domain{{{domain}}}{{+{name}}}}}"
            yield build_finding(
                self.run_query("-be", test).strip() == "true",
                f"{domain} is in {name}",
                f"{domain} is missing from {name}, so the gateway does not get its incoming mail",
                f"add it to `domainlist {name}`, and restart Exim",
            )

    def _check_version(self) -> Finding:
        if not (match := re.search(r"Exim version (\S+)", self.run_query("-bV"))):
            raise ConfigError(f"{self._command[0]} did not report an Exim version")
        version, package = match[1], ""
        if dpkg_query := find_executable("dpkg-query"):
            with suppress(ConfigError):  # it is not installed as a package
                package = run_command(dpkg_query, "--show", "--showformat=${Version}", "exim4-base")
        return check_version(version, package if package.startswith(version) else "")

    def _check_outbound_route(self, domain: str) -> Finding:
        sender = f"postmaster@{domain}"
        routed = self.run_query("-f", sender, "-bt", f"someone@outside-{domain}.invalid")
        return build_finding(
            re.search(rf"transport = {self.gateway_transport}\b", routed),
            "mail to the outside is routed to the gateway",
            f"mail from {sender} to the outside bypasses the gateway, unencrypted",
            "put Twinseal's routers before every router that delivers to another host",
        )

    def _list_sections(self, kind: str) -> dict[str, Options]:
        _, *rest = re.split(rf"(?m)^(\w+) {kind}:$", self.run_query("-bP", f"{kind}s"))
        return {
            name: Options("Exim", text) for name, text in zip(rest[::2], rest[1::2], strict=True)
        }

    def _check_alias_router(self, domain: str) -> Findings:
        """An alias's members must reach its router after the aliases, and before a mailbox."""
        routers = self._list_sections("router")
        if not any(name.endswith("alias_members") for name in routers):
            yield OUTDATED_CONFIGURATION
            return
        has_passed = False
        for name, options in routers.items():
            has_passed |= name.endswith("alias_members")
            domains = options["domains"].lower()
            if domains and domain not in domains and not re.search(r"[+*$!^;@/]", domains):
                continue  # a literal list of other domains
            is_mailbox = options["driver"] == "accept" and not options["local_part_prefix"]
            if has_passed and "/etc/aliases" in options.get("data", ""):
                text = f"the router {name} expands aliases after the gateway, so without encryption"
                yield Finding("FAIL", text, "renumber 650_twinseal to come after it")
            elif (
                not has_passed
                and is_mailbox
                and options["transport"] not in ("", self.gateway_transport)
            ):
                text = f"the router {name} delivers to an alias's members unencrypted"
                fix = "move it after 650_twinseal, or give it a list of domains without yours"
                yield Finding("FAIL", text, fix)

    def _check_session_variables(self) -> Findings:
        """A re-injected message has the gateway's login, and none of the original's variables."""
        for name, options in (self._list_sections("router") | self.transports).items():
            if match := _SESSION_VARIABLE.search(" ".join(map(str, options.values()))):
                text = f"{name} uses ${match[1]}, which is lost when the gateway re-injects mail"
                yield Finding("note", text, "test $sender_address, or a field that an ACL adds")

    def _check_dkim_options(self) -> Findings:
        verified = self.transports.get("twinseal_verified_tls")
        remote = self.transports.get("remote_smtp")
        if verified and remote and remote.get("dkim_domain") and not verified.get("dkim_domain"):
            text = "mail that leaves over verified TLS lacks remote_smtp's DKIM signature"
            yield Finding("FAIL", text, "copy its dkim_ options to twinseal_verified_tls")

    def _check_unsafe_options(self) -> Findings:
        main_options, transport = self.options, self.transports[self.gateway_transport]
        fix_prefix = f"in the transport {self.gateway_transport}, set"
        unsafe_options = [
            (
                main_options.get("spool_wireformat"),
                "mail can be damaged when it is tried again, or emptied",
                "remove spool_wireformat",
            ),
            (
                main_options["bounce_return_body"],
                "bounces quote the plaintext",
                "set bounce_return_body = false",
            ),
            (
                "-rejected_header" not in main_options["log_selector"],
                "the reject log holds subjects",
                "add -rejected_header to log_selector",
            ),
            (
                main_options.get_int("smtp_connect_backlog") < 128,
                "in a burst, the gateway will wait for a banner",
                "set smtp_connect_backlog = 512",
            ),
            (
                main_options.get_int("smtp_accept_queue_per_connection"),
                "the gateway's later copies wait for a queue run",
                "set smtp_accept_queue_per_connection = 0",
            ),
            (
                transport["hosts_avoid_pipelining"] != "*",
                "Exim may deliver twice",
                f"{fix_prefix} hosts_avoid_pipelining = *",
            ),
        ]
        unsafe_options += [
            (
                _UNLIMITED_RETRY not in self.run_query("-brt", host),
                f"an outage of the gateway {host} can lose mail",
                f"make `{host} * F,10m,15s; F,2h,2m; {_UNLIMITED_RETRY}5m` the first retry rule",
            )
            for host in self.gateways
        ]
        yield from (Finding("FAIL", text, fix) for is_set, text, fix in unsafe_options if is_set)


def check_version(version: str, package: str) -> Finding:
    is_new = tuple(map(int, re.findall(r"\d+", version)[:3])) >= _SAFE_VERSION
    in_debian_12 = re.fullmatch(r"4\.96-15(?:\+deb12u(\d+))?", package)
    if is_new or (in_debian_12 and int(in_debian_12[1] or 0) >= _SAFE_IN_DEBIAN_12):
        return Finding("ok", f"version {package or version}")
    if in_debian_12:
        # The Dockerfile sets this variable.
        fix = _REBUILD_IMAGE if "TWINSEAL_CONTAINER" in os.environ else "upgrade exim4"
        return Finding("FAIL", f"version {package} allows SMTP smuggling", fix)
    return Finding(
        "note",
        f"version {package or version} allows SMTP smuggling, unless its packager has patched it",
        "make sure that it has the fixes of 4.100.1, as Debian's 4.96-15+deb12u12 does",
    )
