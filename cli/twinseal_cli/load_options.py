"""Options that `testbed` and `loadtest` share, and a parser for comma-separated lists."""

from collections.abc import Callable

import click

from twinseal.keys.public import Scheme

DEFAULT_SCHEMES = [Scheme.RSA, Scheme.ECC, Scheme.HYBRID, Scheme.POST_QUANTUM]


def create_list_parser[Item](
    parse: Callable[[str], Item], expected: str
) -> Callable[[str], list[Item]]:
    def parse_list(text: str) -> list[Item]:
        try:
            return list(dict.fromkeys(parse(each.strip().lower()) for each in text.split(",")))
        except ValueError:
            raise click.BadParameter(f"give {expected}, with commas between") from None

    return parse_list


schemes_option = click.option(
    "--schemes",
    metavar="A,B",
    type=create_list_parser(Scheme, "any of rsa, ecc, hybrid and post-quantum"),
    help="Of rsa, ecc, hybrid and post-quantum.",
)
