"""Breaks long lines at their brackets."""

import ast
import re
import textwrap
from collections.abc import Iterator

WIDTH = 100
_INDENT = " " * 4
_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|[][(),]")
_MANY = 8  # More items than this share lines.


def quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def wrapped(line: str) -> Iterator[str]:
    code = line.lstrip()
    indent = line[: -len(code)] if code else ""
    if len(line) <= WIDTH:
        yield line
    elif text := re.fullmatch(rf"(\w+=)?({_STRING})(,?)", code):
        yield from _split_text(indent, text[1] or "", ast.literal_eval(text[2]), text[3])
    elif bracket := _widest_bracket(code):
        start, commas, end = bracket
        yield from wrapped(indent + code[: start + 1])
        cuts = zip([start, *commas], [*commas, end], strict=True)
        items = [item for first, last in cuts if (item := code[first + 1 : last].strip())]
        # After a single subscript, or in brackets that only group, a comma would make a tuple.
        yield from _items(indent + _INDENT, items, "," if commas else "")
        yield from wrapped(indent + code[end:])
    elif statement := re.fullmatch(r"(return |[\w.]+ = )(.+ .+)", code):
        yield f"{indent}{statement[1]}("
        inner = indent + _INDENT
        yield from textwrap.wrap(
            statement[2],
            WIDTH,
            initial_indent=inner,
            subsequent_indent=inner,
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield f"{indent})"
    else:
        yield line


def _widest_bracket(code: str) -> tuple[int, list[int], int] | None:
    """Where it opens, its own commas, and where it closes."""
    found, depth, start, commas = [], 0, 0, list[int]()
    for token in _TOKEN.finditer(code):
        if token[0] in "([":
            depth += 1
            if depth == 1:
                start, commas = token.start(), []
        elif token[0] in ")]" and depth:
            depth -= 1
            if not depth and token.start() > start + 1:
                found.append((start, commas, token.start()))
        elif token[0] == "," and depth == 1:
            commas.append(token.start())
    return max(found, key=lambda bracket: bracket[2] - bracket[0], default=None)


def _items(indent: str, items: list[str], comma: str) -> Iterator[str]:
    together = indent + ", ".join(items)
    if len(together) <= WIDTH and (len(items) > 1 or not comma):
        yield together
    elif len(items) > _MANY and all(len(item) < 24 and "=" not in item for item in items):
        line = indent
        for item in items:
            if len(line) + len(item) + 1 > WIDTH:
                yield line.rstrip()
                line = indent
            line += f"{item}, "
        yield line.rstrip()
    else:
        for item in items:
            yield from wrapped(indent + item + comma)


def _split_text(indent: str, keyword: str, text: str, comma: str) -> Iterator[str]:
    room, pieces = max(WIDTH - len(indent + keyword) - 4, 20), [""]
    for word in re.findall(r"(?s)[!#-\[\]-~]{1,16} ?|.", text):
        if len(quoted(pieces[-1] + word)) > room:
            pieces.append("")
        pieces[-1] += word
    for index, piece in enumerate(pieces):
        yield indent + keyword * (index == 0) + quoted(piece) + comma * (index == len(pieces) - 1)
