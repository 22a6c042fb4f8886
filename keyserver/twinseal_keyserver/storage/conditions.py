"""SQL conditions that several stores share."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, or_, true


def match_domains(name: ColumnElement[str], domains: Collection[str] | None) -> ColumnElement[bool]:
    """Whether `name` is one of `domains`, or an address in one. None matches every name."""
    if domains is None:
        return true()
    suffixes = (name.endswith(f"@{each}", autoescape=True) for each in domains)
    return or_(name.in_(domains), *suffixes)
