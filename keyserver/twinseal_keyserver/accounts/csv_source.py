"""Records from a CSV file, as Excel, Outlook or an admin console exports it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from twinseal.accounts.model import GROUP_PREFIX, AccountKind, normalize_group_name
from twinseal.address import parse_mailboxes
from twinseal.errors import AddressError
from twinseal_keyserver.accounts.records import Record, SourceError, parse_addresses

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MAX_COLUMNS = 16_384  # as in Excel
# .xlsx and .ods, and .xls as it reads in UTF-8.
_WORKBOOK_SIGNATURES = ("PK\3\4", b"\xd0\xcf\x11\xe0\xa1\xb1".decode(errors="replace"))
# Header cells without case, spaces and punctuation. The first match has the primary address.
_ADDRESS_HEADERS = (
    *("primarysmtpaddress", "primaryemail", "emailaddress", "emailaddressrequired", "email"),
    *("mail", "emailadresse", "adressedemessagerie", "userprincipalname", "address"),
)
_HEADERS = {
    "aliases": r"alias(es)?|proxyaddresses|emailaddresses|email[23](address|adresse)?",
    "kind": r"type|kind|recipienttypedetails",
    "name": r"name|displayname",
    "groups": r"groups?|memberof",
    "members": r"members|delegates",
    "senders": r"sendas",
    "enabled": r"enabled|accountenabled|active|status|statusreadonly",
    "disabled": r"disabled|accountdisabled|blockcredential",
    "id": r"id|employeeid|objectid|objectguid",
    "display_address": r"emaildisplayname",
}
_KINDS = {
    AccountKind.USER: r"|user|person|member|mailuser"
    r"|(remote)?(user|room|equipment|linked|linkedroom|legacy)mailbox",
    AccountKind.GROUP: r".*group|(distribution)?list",
    AccountKind.SHARED: r"(remote)?shared(mailbox)?",
}
# Exchange's system mailboxes, and recipients who are not the company's own.
_SKIPPED_TYPES = re.compile(
    r"(discovery|arbitration|monitoring|(aux)?auditlog|scheduling|publicfolder|team)mailbox"
    r"|publicfolder|(mail)?contact|guest(mailuser)?"
)
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "1", "wahr", "ja", "vrai", "oui"), True),
    **dict.fromkeys(("false", "no", "n", "0", "falsch", "nein", "faux", "non"), False),
}
_STATES = {"active": True, "enabled": True}
_STATES |= dict.fromkeys(("inactive", "disabled", "suspended"), False)
# Microsoft 365 joins proxy addresses with "+", which is otherwise part of an address.
_ADDRESS_SEPARATOR = re.compile(r"[;,|\n]|[+\s](?=[A-Za-z][A-Za-z0-9]*:)")
_LIST_SEPARATOR = re.compile(r"[;,|\n]")
_UNTYPED_ADDRESSES = re.compile(r"[^\s:@]+@[^\s@]+(?:\s+[^\s:@]+@[^\s@]+)+")


def parse_csv(text: str) -> tuple[list[Record], list[str]]:
    """Return the records and warnings. Raises `SourceError`, naming the line, for a bad value."""
    if text.startswith(_WORKBOOK_SIGNATURES):
        raise SourceError("the file is a workbook; save it as CSV UTF-8")
    if "\0" in text:
        raise SourceError("the file has NUL bytes; for Unicode text, give --encoding utf-16")
    rows, header = _find_header(text.removeprefix("\ufeff"))
    columns = _map_columns(header)
    records: dict[str, Record] = {}
    warnings = []
    for line_number, cells in rows:
        origin = f"line {line_number}"
        if not any(cells) or list(map(_normalize_token, cells)) == header:
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header; put a list in double quotes")
            row = _Row(columns, cells)
            if _SKIPPED_TYPES.fullmatch(_normalize_token(row.get_type())):
                warnings.append(f"{origin} is skipped: its type is {row.get_type()}")
                continue
            record = _parse_row(origin, row)
        except (ValueError, AddressError) as error:
            raise SourceError(f"{origin}: {error}") from None
        if not record:
            warnings.append(f"{origin} is skipped: it has no mail address")
        elif (first := records.setdefault(record.key, record)) != record._replace(
            origin=first.origin
        ):
            name = record.key.removeprefix("csv ")
            raise SourceError(f"{origin}: {name} is also on {first.origin}, with other values")
    return list(records.values()), warnings


def _normalize_token(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def _read_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number = 1
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise SourceError(f"line {line_number}: not valid CSV: {error}") from None


def _find_header(text: str) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    """Return the rows below the header, which may follow a title or Excel's "sep=" line."""
    candidates = []
    for delimiter in _DELIMITERS:
        rows = _read_rows(text, delimiter)
        with suppress(SourceError):  # quotes are misplaced under the wrong delimiter
            for _, cells in islice(rows, _MAX_TITLE_ROWS):
                header = list(map(_normalize_token, cells))
                if any(each in _ADDRESS_HEADERS for each in header):
                    candidates.append((rows, header))
                    break
    if not candidates:
        raise SourceError(
            f'no header row with a column "Email" was found in the first {_MAX_TITLE_ROWS} rows'
        )
    return max(candidates, key=lambda candidate: len(candidate[1]))


def _map_columns(header: list[str]) -> dict[str, list[int]]:
    if len(header) > _MAX_COLUMNS:
        raise SourceError(f"the header has {len(header):,} columns; the limit is {_MAX_COLUMNS:,}")
    columns = defaultdict(list)
    for index, cell in enumerate(header):
        for name, pattern in _HEADERS.items():
            if re.fullmatch(pattern, cell):
                columns[name].append(index)
    address_header = next(each for each in _ADDRESS_HEADERS if each in header)
    columns["address"] = [index for index, cell in enumerate(header) if cell == address_header]
    return dict(columns)


class _Row:
    def __init__(self, columns: dict[str, list[int]], cells: list[str]) -> None:
        self._columns = columns
        self._cells = cells

    def get_values(self, column: str) -> list[str]:
        indexes = self._columns.get(column, ())
        values = [self._cells[i] for i in indexes if i < len(self._cells) and self._cells[i]]
        for value in values:
            if "\ufffd" in value:
                raise ValueError(
                    f"{value[:80]!r} is not UTF-8; save the file as CSV UTF-8,"
                    " or give its encoding, such as --encoding cp1252"
                )
        return values

    def get_type(self) -> str:
        return next(iter(self.get_values("kind")), "")

    def get_items(self, column: str, separator: re.Pattern[str]) -> list[str]:
        items = (each.strip() for cell in self.get_values(column) for each in separator.split(cell))
        return [each for each in items if each]

    def get_addresses(self, column: str) -> list[str]:
        """Outlook gives an Exchange recipient's X.500 name, which starts with "/o=", as is."""
        cells = [each for each in self.get_values(column) if not each.lower().startswith("/o=")]
        return [address for cell in cells for address in _split_addresses(cell)]


def _split_addresses(cell: str) -> list[str]:
    if "<" in cell and len(mailboxes := parse_mailboxes(cell)) == cell.count("<"):
        return mailboxes
    items = filter(None, map(str.strip, _ADDRESS_SEPARATOR.split(cell)))
    return [
        each
        for item in items
        for each in (item.split() if _UNTYPED_ADDRESSES.fullmatch(item) else [item])
    ]


def _parse_row(origin: str, row: _Row) -> Record | None:
    kind = _parse_kind(row)
    primary = row.get_addresses("address")
    if not primary and row.get_values("address"):  # "Ann Lee (ann@example.org)"
        primary = re.findall(
            r"\(([^\s()]+@[^\s()]+)\)$", " ".join(row.get_values("display_address"))
        )
    # Exchange's "Alias" column is a nickname, which need not be an address.
    aliases = [each for each in row.get_addresses("aliases") if "@" in each or not primary]
    addresses = parse_addresses(primary + aliases)
    name = ""
    if kind is AccountKind.GROUP:
        names = row.get_values("name") or [each.rpartition("@")[0] for each in addresses]
        name = normalize_group_name(next(iter(names), ""))
    if not (addresses or name):
        return None
    members = _parse_references(row, "members")
    if members and kind is AccountKind.USER:
        raise ValueError('only a "group" or "shared" row has members; set its column Type')
    return Record(
        f"csv {addresses[0] if addresses else GROUP_PREFIX + name}",
        origin,
        kind,
        addresses,
        name,
        members,
        _parse_references(row, "senders"),
        group_names=[
            normalize_group_name(each).removeprefix(GROUP_PREFIX)
            for each in row.get_items("groups", _LIST_SEPARATOR)
        ],
        is_disabled=kind is AccountKind.USER and _parse_disabled(row),
        entry_id=" ".join(row.get_values("id")).casefold(),
    )


def _parse_kind(row: _Row) -> AccountKind:
    text = row.get_type()
    for kind, pattern in _KINDS.items():
        if re.fullmatch(pattern, _normalize_token(text)):
            return kind
    raise ValueError(f"the type {text[:80]!r} is not user, group or shared")


def _parse_references(row: _Row, column: str) -> list[str]:
    references = []
    for item in row.get_items(column, _LIST_SEPARATOR):
        if "@" in item:
            references += parse_addresses(_split_addresses(item))
        else:
            references.append(GROUP_PREFIX + normalize_group_name(item).removeprefix(GROUP_PREFIX))
    return references


def _parse_disabled(row: _Row) -> bool:
    is_disabled = False
    for column, meanings in (("enabled", _BOOLEANS | _STATES), ("disabled", _BOOLEANS)):
        for text in row.get_values(column):
            if (value := meanings.get(text.casefold())) is None:
                raise ValueError(f"{text[:80]!r} does not say if the user is {column}: yes or no")
            is_disabled |= value == (column == "disabled")
    return is_disabled
