"""A three-way merge of a mail server's configuration, by statement.

diff3 would report a conflict for any edit next to a changed line or comment, and could match a
line with an equal one in another ACL or router.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

_LABEL = re.compile(r"\s*(begin \w+|[\w-]+:)\s*$")
_ACL_VERB = re.compile(r"\s*(\.\w+|accept|defer|deny|discard|drop|require|warn)\b")
_OPTION = re.compile(r"\s*(?:hide )?(?:not?_)?(\w+)\s*(?:=|$)")
ACL_SECTION, ROUTER_SECTION = "begin acl", "begin routers"
POSTFIX_SECTION = "postfix"  # an indented line continues the one before it


@dataclass(frozen=True)
class _Statement:
    """An option, a label, a directive or a whole ACL statement. White space is not compared."""

    section: str
    block: str  # the label of its ACL, router, transport or authenticator
    words: tuple[str, ...]
    code: str = field(compare=False)
    comments: tuple[str, ...] = field(compare=False)  # the comment and blank lines above it

    @property
    def is_label(self) -> bool:
        return not self.code or bool(_LABEL.match(self.code))

    @property
    def unique_name(self) -> tuple[str, ...] | None:
        """What Exim refuses to see twice."""
        if self.is_label or self.words[0] == "public_name":
            return (self.section, *self.words)
        option = _OPTION.match(self.code)
        if option and self.section != ACL_SECTION and option[1] != "condition":
            return self.section, self.block, option[1]
        return None


@dataclass
class MergeResult:
    """Each edit is its lines, with `-` before those removed and `+` before those added."""

    text: str = ""
    kept_edits: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)  # edits that `text` lacks


def merge_edits(base_text: str, edited_text: str, new_text: str, section: str = "") -> MergeResult:
    """Apply the changes from `base_text` to `edited_text` to `new_text`.

    `section` gives the syntax up to the first `begin` line.
    """
    base, edited, new = (_parse(text, section) for text in (base_text, edited_text, new_text))
    new_indexes = _match_statements(base, new)
    release_additions = [each for i, each in enumerate(new) if i not in new_indexes.values()]
    template_lines = {*base_text.splitlines(True), *new_text.splitlines(True)}

    def list_own_comments(statement: _Statement) -> list[str]:
        return [line for line in statement.comments if line not in template_lines]

    for base_index, edited_index in _match_statements(base, edited).items():
        if (index := new_indexes.get(base_index)) is not None:
            comments = (*new[index].comments, *list_own_comments(edited[edited_index]))
            new[index] = replace(new[index], comments=comments)

    result, output = MergeResult(), [["".join(each.comments), each.code] for each in new]
    insertions = [""] * len(new)
    for start, end, added in _find_edits(base, edited):
        removed = base[start:end]
        is_released = all(each in release_additions for each in added) and bool(added)
        if is_released and not any(index in new_indexes for index in range(start, end)):
            continue  # this release makes the same change
        index = _locate_edit(base, new, new_indexes, range(start, end), added)
        names = {each.unique_name for each in added} - {None}
        if index is None or names & {each.unique_name for each in release_additions}:
            result.conflicts.append(_format_edit(removed, added))
            continue
        result.kept_edits.append(_format_edit(removed, added))
        text = "".join(
            "\n" * (each.comments[:1] == ("\n",) and bool(position or not removed))
            + "".join(list_own_comments(each))
            + each.code
            for position, each in enumerate(added)
        )
        if not removed:
            insertions[index] += text
            continue
        first_comments = output[index][0] * bool(added)
        output[index : index + len(removed)] = [["", ""] for _ in removed]
        output[index] = [first_comments, text]
    result.text = "".join(a + b + c for a, (b, c) in zip(insertions, output, strict=True))
    return result


def _parse(text: str, section: str) -> list[_Statement]:
    """Split `text`. An empty statement at the end holds the last comments."""
    statements, comments, block = list[_Statement](), list[str](), ""
    for line in (text.removesuffix("\n") + "\n").splitlines(True):
        if not line.strip() or line.lstrip().startswith("#"):
            comments.append(line)
            continue
        is_continued = bool(statements) and (
            line[0].isspace()
            if section == POSTFIX_SECTION
            else statements[-1].code.rstrip().endswith("\\")
        )
        if not is_continued and (label := _LABEL.match(line)):
            section, block = (
                (label[1], "") if label[1].startswith("begin ") else (section, label[1])
            )
        elif is_continued or (section == ACL_SECTION and statements and not _ACL_VERB.match(line)):
            last = statements[-1]
            words, code = (*last.words, *_split_words(line)), last.code + "".join(comments) + line
            statements[-1], comments = replace(last, words=words, code=code), []
            continue
        statements.append(_Statement(section, block, _split_words(line), line, tuple(comments)))
        comments = []
    return [*statements, _Statement("", "", (), "", tuple(comments))]


def _split_words(line: str) -> tuple[str, ...]:
    return tuple(line.replace("=", " = ").split())


def _match_statements(first: Sequence[_Statement], second: Sequence[_Statement]) -> dict[int, int]:
    """Map the index in `first` of each statement that both have to its index in `second`."""
    blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return {each.a + offset: each.b + offset for each in blocks for offset in range(each.size)}


def _find_edits(
    base: Sequence[_Statement], edited: Sequence[_Statement]
) -> Iterator[tuple[int, int, Sequence[_Statement]]]:
    """Yield each changed range of `base`, with the statements that replace it."""
    matcher = SequenceMatcher(None, base, edited, autojunk=False)
    for operation, start, end, edited_start, edited_end in matcher.get_opcodes():
        added = edited[edited_start:edited_end]
        # Statements that end one block are located apart from the new blocks after them.
        split = next((index for index, each in enumerate(added) if each.is_label), 0)
        if split and not any(each.is_label for each in base[start:end]):
            yield start, end, added[:split]
            yield end, end, added[split:]
        elif operation != "equal":
            yield start, end, added


def _locate_edit(
    base: Sequence[_Statement],
    new: Sequence[_Statement],
    new_indexes: dict[int, int],
    removed: range,
    added: Sequence[_Statement],
) -> int | None:
    """Return the index in `new` at which the edit starts, or None if that is ambiguous."""
    before, after = new_indexes.get(removed.start - 1), new_indexes.get(removed.start)
    if removed:
        if after is None or any(new_indexes.get(i) != after + n for n, i in enumerate(removed)):
            return None
        # An option that the release adds to a removed block would join another block.
        ends_block = any(base[i].is_label for i in removed) and base[removed.stop].is_label
        return None if ends_block and not new[after + len(removed)].is_label else after
    if added[0].is_label:
        if after and added[0].section == ROUTER_SECTION:
            # A router that the release adds at the same position might take its mail.
            return after if new[after - 1].block == base[removed.start - 1].block else None
        return after
    if after is not None and not base[removed.start].is_label:
        return after
    if not removed.start:
        return 0
    return None if before is None else before + 1


def _format_edit(removed: Sequence[_Statement], added: Sequence[_Statement]) -> str:
    return "".join(
        f"{sign} {line}\n"
        for sign, statements in (("-", removed), ("+", added))
        for statement in statements
        for line in statement.code.splitlines()
    )
