"""Prints docs/reference/configuration.md.

Names, types, defaults and bounds come from the settings models, and meanings from
settings_reference.toml.
"""

import json
import tomllib
import types
import typing
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import IPvAnyNetwork
from pydantic.fields import FieldInfo

from twinseal.config import Endpoint, Settings
from twinseal.directory.settings import AdminSettings
from twinseal_deploy.site.roles import SETTINGS
from twinseal_gateway.policy.patterns import OneOrMore
from twinseal_milter.settings import RESTART_REQUIRED_SETTINGS
from twinseal_milter.tracker.settings import TrackerSettings

_FILES: dict[str, type[Settings]] = {**SETTINGS, "tracker": TrackerSettings, "admin": AdminSettings}
_TYPES = {
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    IPvAnyNetwork: "network",
    Endpoint: "`HOST:PORT`",
}
_BOUNDS = {"gt": "over", "ge": "from", "lt": "under", "le": "up to"}
_PAGE_HEADER = f"""\
# Configuration

<!-- Generated: python tools/settings_reference.py > docs/reference/configuration.md -->

The files are TOML, and paths are relative to the file. An unknown setting is an error, and
`twinseal check` reports every error at once. A file may be 4 MiB; a secret's holds 20 to 1,000
ASCII characters.

SIGHUP makes the gateway take up all changes but those to:
{", ".join(f"`{name}`" for name in RESTART_REQUIRED_SETTINGS)}.
The key server needs a restart.
"""


def render_page() -> str:
    meanings = tomllib.loads(Path(__file__).with_name("settings_reference.toml").read_text())
    lines = [_PAGE_HEADER]
    for file, model in _FILES.items():
        lines += [
            f"## {file}.toml\n",
            "| Setting | Type | Default | Meaning |",
            "|---|---|---|---|",
        ]
        for name, field in _iterate_settings(model):
            meaning = meanings[file].pop(name)
            lines.append(
                f"| `{name}` | {_format_type(name, field)} | {_format_default(field)} | {meaning} |"
            )
        if meanings[file]:
            raise KeyError(f"{file}.toml has no such settings: {', '.join(meanings[file])}")
        lines.append("")
    return "\n".join(lines)


def _iterate_settings(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    fields = [(prefix + (each.alias or name), each) for name, each in model.model_fields.items()]
    for name, field in sorted(fields, key=lambda pair: bool(_find_table_model(pair[1].annotation))):
        yield name, field
        if (
            table := _find_table_model(field.annotation)
        ) and name != "default_rule":  # it is like `rule`
            yield from _iterate_settings(table, f"{name}.")


def _find_table_model(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_find_table_model, get_args(annotation))), None)


def _format_type(name: str, field: FieldInfo) -> str:
    bounds = [
        f"{word} {getattr(each, key):,}"
        for each in field.metadata
        for key, word in _BOUNDS.items()
        if hasattr(each, key)
    ]
    return ", ".join(
        ["path" if name.endswith("_file") else _describe_annotation(field.annotation), *bounds]
    )


def _describe_annotation(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, typing.Union, types.UnionType):  # the first is never None
        return _describe_annotation(arguments[0])
    if origin in (list, OneOrMore):
        return (
            "tables"
            if _find_table_model(annotation)
            else f"list: {_describe_annotation(arguments[0])}"
        )
    if origin is dict or _find_table_model(annotation):
        return "table"
    if origin is Literal or issubclass(annotation, Enum):
        return ", ".join(f"`{each}`" for each in arguments or annotation)
    return _TYPES[annotation]


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, "", [], {}):
        return ""
    return f"`{json.dumps(field.default, default=str)}`"


if __name__ == "__main__":
    print(render_page(), end="")
