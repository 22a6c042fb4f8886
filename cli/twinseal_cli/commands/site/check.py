from pathlib import Path

import click

from twinseal.address import canonicalize_address
from twinseal.config import ConfigError, Settings
from twinseal_cli.describe import sanitize_text
from twinseal_cli.services import create_config_option
from twinseal_deploy.check.findings import Finding
from twinseal_deploy.check.groups import check_groups
from twinseal_deploy.check.keys import check_access_codes
from twinseal_deploy.check.links import check_link_rules
from twinseal_deploy.check.live import LiveCheck
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.tracker.settings import TrackerSettings

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command("check")
@create_config_option("gateway.toml")
@click.option("--live", is_flag=True, help="Also examine the running system, and send a probe.")
@click.option(
    "--to", type=canonicalize_address, metavar="ADDRESS", help="Who gets it, if not the postmaster."
)
def command(config: Path, live: bool, to: str | None) -> int:
    """Report every error in the gateway's configuration, and in the other services' beside it."""
    if to and not live:
        raise click.UsageError("--to goes with --live")
    gateway, keyserver_config = (
        _load_settings(ServiceSettings, config),
        config.with_name("keyserver.toml"),
    )
    server = (
        _load_settings(KeyServerSettings, keyserver_config) if keyserver_config.exists() else None
    )
    tracker_config = config.with_name("tracker.toml")
    is_tracker_valid = not tracker_config.exists() or _load_settings(
        TrackerSettings, tracker_config
    )
    if not gateway or (keyserver_config.exists() and not server) or not is_tracker_valid:
        return 1
    failure_count = sum(
        _print_finding("codes", each)
        for each in (check_access_codes(gateway, server) if server else ())
    )
    failure_count += sum(
        _print_finding("links", each)
        for each in (check_link_rules(gateway, server) if server else ())
    )
    failure_count += sum(_print_finding("groups", each) for each in check_groups(gateway))
    if live:
        examination = LiveCheck(config.absolute().parent, gateway, server, to)
        failure_count += sum(_print_finding(*each) for each in examination.run_checks())
        click.echo(f"\nFailed checks: {failure_count}." if failure_count else "\nNothing failed.")
    return int(bool(failure_count))


def _load_settings[SettingsT: Settings](
    settings_class: type[SettingsT], path: Path
) -> SettingsT | None:
    try:
        settings = settings_class.load(path)
    except ConfigError as error:
        click.echo("\n".join(error.args), err=True)
        return None
    click.echo(f"{path}: no errors")
    return settings


def _print_finding(topic: str, finding: Finding) -> bool:
    """Print `finding`, and return whether it is a failure."""
    level = click.style(f"{finding.level:<4}", _COLOURS[finding.level])
    click.echo(f"{level}  {topic:<11}  {sanitize_text(finding.text)}")
    if finding.fix:
        click.echo(f"{'':<19}Fix: {sanitize_text(finding.fix)}")
    return finding.level == "FAIL"
