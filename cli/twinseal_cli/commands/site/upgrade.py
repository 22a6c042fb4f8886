from difflib import unified_diff
from pathlib import Path

import click

from twinseal.config import ConfigError
from twinseal_cli.services import site_option
from twinseal_deploy.site.upgrade import BACKUP_SUFFIX, UpgradePlan, apply_upgrade, plan_upgrade


@click.command("upgrade")
@site_option
@click.option("--write", is_flag=True, help=f"Replace the files, keeping each as *{BACKUP_SUFFIX}.")
@click.option(
    "--drop-conflicts", is_flag=True, help="Write the files without the edits that conflict."
)
def command(site_directory: Path, write: bool, drop_conflicts: bool) -> None:
    """Show how this release would write the site's files, with your own edits kept."""
    plan = plan_upgrade(site_directory)
    if not plan.files:
        click.echo("The site's files are up to date.")
        return
    if not write:
        for path, text in plan.files.items():
            old_lines = path.read_text().splitlines(keepends=True) if path.exists() else []
            diff = unified_diff(old_lines, text.splitlines(keepends=True), str(path), str(path))
            click.echo("".join(diff), nl=False)
        click.echo()
    _print_summary(plan)
    if not write:
        click.echo("Nothing was changed. To write the files, add --write.")
        return
    if any(merge.conflicts for merge in plan.merges.values()) and not drop_conflicts:
        raise ConfigError(
            "nothing was changed, since edits of yours conflict with this release;"
            " add --drop-conflicts, and repeat those edits before you start the mail server"
        )
    apply_upgrade(plan)
    click.echo("".join(f"Wrote {path}\n" for path in plan.files), nl=False)
    click.echo("Next, install them and restart, as CHANGELOG.md shows.")


def _print_summary(plan: UpgradePlan) -> None:
    for path, merge in plan.merges.items():
        for edit in merge.kept_edits:
            click.echo(f"Your edit of {path} is kept:\n{edit}")
        for edit in merge.conflicts:
            click.echo(f"CONFLICT: this release changes the same part of {path} as:\n{edit}")
    if plan.activated_rules:
        click.echo('These rules come after "everyone else", and take effect with the upgrade:')
        click.echo("".join(f"  {rule}\n" for rule in plan.activated_rules))
