"""python -m fuzz TARGET, with tests/ on the path. `make fuzz` runs each target."""

import logging
from importlib import import_module
from pathlib import Path

import atheris
import click

from fuzz.targets import TARGETS


@click.command()
@click.argument("name", type=click.Choice(TARGETS))
@click.option("--seed", default=1, type=click.IntRange(1), show_default=True)
@click.option("--seconds", default=600, show_default=True)
@click.option("--directory", type=Path, default=".fuzz", help="For the corpus and failing inputs.")
@click.option("--replay", type=click.File("rb"), help="Run this one input, and print the result.")
def main(name, seed, seconds, directory, replay):
    """Fuzz one parser. Exits 1 if any input fails."""
    logging.disable()
    instrumented_packages = [
        "twinseal",
        "twinseal_cli",
        "twinseal_gateway",
        "twinseal_keyserver",
        "twinseal_milter",
    ]
    with atheris.instrument_imports(include=instrumented_packages, enable_loader_override=False):
        target = import_module(f"fuzz.targets.{name}")
    from fuzz.campaign import Campaign

    campaign = Campaign(name, target, directory / name)
    if replay:
        print(campaign.check_input(replay.read()))
    else:
        campaign.run_campaign(seed, seconds)


if __name__ == "__main__":
    main()
