import click

from twinseal_cli.commands.keys import (
    changes,
    codes,
    enrolment,
    links,
    openpgp,
    owner,
    records,
    site,
    smime,
)


@click.group("keys")
def command() -> None:
    """Work with a key server.

    With --key, you act as that key's owner. Otherwise you act as an admin, by admin.toml.
    """


for module in (enrolment, owner, records, changes, site, openpgp, smime, codes, links):
    for subcommand in module.COMMANDS:
        command.add_command(subcommand)
