"""Setup and admin steps of docker-compose.yml's containers.

The site directory is a volume that only `setup` and `admin` mount. Each service has its own volume,
with copies of only the files that it reads.
"""

import os
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

import tomlkit

from twinseal.address import canonicalize_domain
from twinseal.config import ConfigError, Endpoint
from twinseal.io.output import open_atomic_file, write_file
from twinseal_deploy.runtime.first_start import check_variables, record_variables
from twinseal_deploy.site.alerting import ALERTMANAGER_FILES, write_missing_alerting_files
from twinseal_deploy.site.files import rewrite_file
from twinseal_deploy.site.init import (
    WITHOUT_KEY,
    apply_production_defaults,
    create_site,
    parse_mail_service,
)
from twinseal_deploy.site.model import Site
from twinseal_deploy.site.originals import save_original
from twinseal_deploy.site.roles import ROLES, WORKING_DIRECTORIES, list_role_files
from twinseal_deploy.tls.certificates import make_self_signed_certificate
from twinseal_keyserver.web.addon import BUILT_ADDON

SITE, COPIES_DIRECTORY = Path("/srv/twinseal"), Path("/srv/copies")
_MONITORING = Path(__file__).parents[1] / "monitoring"
_EXIM_CLUSTER_FILE = "cluster.conf"
_OTHER_ROLES = {
    "dovecot": ("dovecot.conf", "passwords", "tls.crt", "tls.key"),
    "prometheus": ("prometheus.yml", "alerts.yml", "targets"),
    "alertmanager": ALERTMANAGER_FILES,
    "grafana": ("grafana.secret", "grafana.crt", "grafana.key"),
    "postgres": ("postgres.secret",),
}


def set_up_site(environment: Mapping[str, str]) -> None:
    """Create the site from `environment` on the first start; later starts use its files."""
    site = _parse_environment(environment)
    if (SITE / "gateway.toml").exists():
        check_variables(site)
    else:
        create_site(apply_production_defaults(site), None, write_extra_files=_write_container_files)
    record_variables(site)
    write_missing_alerting_files(site)
    for path in filter(Path.exists, (BUILT_ADDON, _MONITORING / "alerts.yml")):  # new on upgrade
        _copy_changed_file(path, SITE / path.name, 0o644)
    distribute_service_files()


def join_cluster() -> None:
    """Point the site at PostgreSQL and the second nodes. The key server then moves its data."""
    _check_cluster_includes()
    config = tomlkit.parse((SITE / "keyserver.toml").read_text("utf-8-sig"))
    if "database" not in config:
        password = (SITE / "postgres.secret").read_text().strip()
        config["database"] = f"postgresql://twinseal:{password}@postgres/twinseal"
        rewrite_file(SITE / "keyserver.toml", config.as_string())
    (SITE / "targets").mkdir(exist_ok=True)
    files = {_EXIM_CLUSTER_FILE: "CLUSTER_GATEWAYS = <; gateway ; gateway-2\n"}
    for name, text in (files | _render_scrape_targets("-2")).items():
        if not (SITE / name).exists():  # keep an admin's edits
            write_file(SITE / name, text)
    distribute_service_files()


def _check_cluster_includes() -> None:
    """Raise `ConfigError` if Exim or Prometheus would not use the second nodes."""
    for name, include in (("exim.conf", _EXIM_CLUSTER_FILE), ("prometheus.yml", "file_sd_configs")):
        text = (SITE / name).read_text(errors="replace")
        if include not in text and not re.search(r'[;"] ?gateway-2\b', text):
            raise ConfigError(
                f"{name} has no {include} and does not list gateway-2;"
                " run `admin upgrade --write`, or add the second nodes to it yourself"
            )


def _render_scrape_targets(host_suffix: str = "") -> dict[str, str]:
    """Return the text of each file for Prometheus's `file_sd_configs`, by its path in the site."""
    ports = {"gateway": Site.metrics.port, "keyserver": Site.keyserver_metrics.port}
    return {
        f"targets/{role}{host_suffix}.yml": f'- targets: ["{role}{host_suffix}:{port}"]\n'
        for role, port in ports.items()
    }


def render_prometheus_files() -> dict[str, str]:
    config = (_MONITORING / "prometheus.yml").read_text()
    return {"prometheus.yml": config} | _render_scrape_targets()


def distribute_service_files() -> None:
    """Copy each service's files to its volume. Invalid configuration raises before any copy."""
    files_by_role = {role: list_role_files(role, SITE) for role in ROLES}
    files_by_role |= {role: [SITE / name for name in names] for role, names in _OTHER_ROLES.items()}
    for role, paths in files_by_role.items():
        directory, site_paths = (
            COPIES_DIRECTORY / role,
            [path for path in paths if path.is_relative_to(SITE)],
        )
        sources = [
            each for path in site_paths for each in (path, *path.rglob("*")) if each.exists()
        ]
        copies = {directory / source.relative_to(SITE): source for source in sources}
        for name in WORKING_DIRECTORIES:  # mount points
            (directory / name).mkdir(exist_ok=True)
        for copy, source in copies.items():
            (copy if source.is_dir() else copy.parent).mkdir(parents=True, exist_ok=True)
            if source.is_file():  # PostgreSQL's image has an account of its own
                _copy_changed_file(
                    source, copy, 0o644 if role == "postgres" else source.stat().st_mode & 0o644
                )
        for stale in [
            each for each in directory.rglob("*") if each.is_file() and each not in copies
        ]:
            stale.unlink()


def put_site_file(name: str, content: bytes | None) -> None:
    """Write `content` to the file `name`, or delete it if None. Roll back on `ConfigError`."""
    path = resolve_site_path(name)
    if content == b"":
        raise ConfigError(f"give the file on standard input: put {name} < FILE")
    previous = (path.read_bytes(), path.stat().st_mode & 0o777) if path.exists() else None
    if content is None and (
        path.suffix in (".key", ".secret") or path in list_role_files("exim", SITE)
    ):
        raise ConfigError(f"{name} is one of the site's own files, and cannot be deleted")
    _write_file_atomically(
        path, content, previous[1] if previous else 0o600
    ) if content else path.unlink()
    try:
        distribute_service_files()
    except ConfigError:
        _write_file_atomically(path, *previous) if previous else path.unlink()
        raise


def resolve_site_path(name: str) -> Path:
    if not (path := (SITE / name).resolve()).is_relative_to(SITE):
        raise ConfigError(f"name a file in {SITE}")
    return path


def _parse_environment(environment: Mapping[str, str]) -> Site:
    def read_variable[Value](name: str, parse: Callable[[str], Value]) -> Value | None:
        text = environment.get(f"TWINSEAL_{name}", "").strip()
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise ConfigError(f"TWINSEAL_{name} in .env: {error}") from None

    def parse_ascii_name(text: str) -> str:
        """Require ASCII: Docker uses the raw value as the key server's network alias."""
        if not text.isascii():
            raise ValueError(f"write it as {canonicalize_domain(text)}")
        return canonicalize_domain(text)

    domain, without_key = (
        read_variable("DOMAIN", parse_ascii_name),
        read_variable("WITHOUT_KEY", str.lower),
    )
    if not domain:
        raise ConfigError("set TWINSEAL_DOMAIN in .env; .env.example shows how")
    if without_key not in WITHOUT_KEY:
        raise ConfigError(
            "choose what becomes of mail to people with no key:"
            f" set TWINSEAL_WITHOUT_KEY in .env to one of {', '.join(WITHOUT_KEY)}"
        )
    return Site(
        SITE,
        domain,
        read_variable("HOSTNAME", parse_ascii_name) or f"mail.{domain}",
        metrics=Endpoint("0.0.0.0", Site.metrics.port),
        keyserver_metrics=Endpoint("0.0.0.0", Site.keyserver_metrics.port),
        without_key=without_key,
        mail_service=read_variable("MAIL_SERVICE", parse_mail_service),
        exim_account=(os.getuid(), os.getgid()),
        gateways=["gateway"],
        in_containers=True,
    )


def render_dovecot_conf(site: Site, template: str = "dovecot.conf") -> str:
    return site.render_template(template, user="twinseal", group="twinseal", run="/tmp/dovecot")


def _write_container_files(site: Site) -> None:
    write_file(SITE / "dovecot.conf", render_dovecot_conf(site))
    save_original(SITE, "dovecot.conf", render_dovecot_conf(site))
    (SITE / "targets").mkdir()
    for name, text in render_prometheus_files().items():
        write_file(SITE / name, text)
    for name in ("grafana", "postgres"):
        write_file(SITE / f"{name}.secret", secrets.token_urlsafe(24) + "\n", mode=0o600)
    make_self_signed_certificate("grafana").save_files(SITE, "grafana")


def _copy_changed_file(source: Path, target: Path, mode: int) -> None:
    content = source.read_bytes()
    if not (target.exists() and target.read_bytes() == content):
        _write_file_atomically(target, content, mode)


def _write_file_atomically(path: Path, content: bytes, mode: int) -> None:
    with open_atomic_file(path, mode=mode, durable=True) as file:
        file.write(content)
