"""The manual's command lines and links, checked against the command and the checkout."""

import re
import shlex
from functools import cache

import click
import pytest
from markdown_it import MarkdownIt

from support.machine import CHECKOUT
from twinseal_cli.main import twinseal

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])
# Under Compose, `admin` replaces `twinseal`, and has three subcommands of its own.
COMMAND_LINE = re.compile(
    r"(?m)(?:^(?:\$ )? *twinseal|^docker compose run .*? admin(?! (?:show|put|delete) ))"
    r" +([^|&;<>#\n]+)"
)


@cache
def parse_page(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def list_anchors(page):
    """GitHub's anchors for the headings. A repeated heading's numbered anchors are omitted."""
    tokens = parse_page(page)
    titles = [tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def is_link_broken(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return not target.exists() or bool(anchor and anchor not in list_anchors(target))


def find_unknown_word(command_line):
    """Return the first subcommand or option that does not exist. Upper case is a placeholder."""
    command = twinseal
    for word in shlex.split(re.sub(r"[\[\]]", "", command_line)):
        context = click.Context(command, help_option_names=["-h", "--help"])
        if re.match(r"--?[a-z]", word):
            parameters = command.get_params(context)
            if not any(word in (*each.opts, *each.secondary_opts) for each in parameters):
                return word
        elif isinstance(command, click.Group) and re.fullmatch(r"[a-z-]+", word):
            command = command.get_command(context, word)
            if command is None:
                return word
    return None


def list_command_lines(page):
    for token in parse_page(page):
        if token.type in ("fence", "code_inline"):
            yield from COMMAND_LINE.findall(token.content.replace("\\\n", " "))


def test_documented_subcommands_and_options_exist():
    lines = [(page.name, line) for page in PAGES for line in list_command_lines(page)]
    assert len(lines) > 200
    assert [(name, line) for name, line in lines if find_unknown_word(line)] == []


def test_relative_links_and_anchors_resolve():
    links = [
        (page, link)
        for page in PAGES
        for token in parse_page(page)
        if (link := token.attrGet("href") or token.attrGet("src")) and "://" not in link
    ]
    assert len(links) > 200
    assert [(page.name, link) for page, link in links if is_link_broken(page, link)] == []


def test_readme_links_to_every_page():
    links = {token.attrGet("href") for token in parse_page(CHECKOUT / "README.md")}
    assert {str(page.relative_to(CHECKOUT)) for page in PAGES} - links == {"README.md"}


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("keys openpgp import ADDRESS FILE [--replace]", None),
        ("keys openpgp delete ADDRESS", "delete"),
        ("open --key bob.key --exim", "--exim"),
    ],
)
def test_unknown_subcommand_or_option_is_detected(command_line, expected):
    assert find_unknown_word(command_line) == expected


@pytest.mark.parametrize("link", ["docs/missing.md", "#missing", "SECURITY.md#missing"])
def test_broken_link_is_detected(link):
    assert is_link_broken(CHECKOUT / "README.md", link)
