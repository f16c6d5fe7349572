"""Parses RE2's syntax into a tree whose leaves are patterns for Python's `re` with the same meaning."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata
from dataclasses import dataclass
from typing import TypeAlias

from opweave.errors import InvalidModelError, UnsupportedError, quoted

MAX_REPEATS = 1000  # RE2's limit, on the product of nested counts too.
MAX_GROUP = 9  # A replacement can name no later one, so those do not capture.
MAX_NESTING = 100
MAX_SIZE = 100_000  # Characters and groups, with counted repetitions written out.
MAX_CATEGORIES = 100  # Each takes `re` milliseconds to compile.


@dataclass(frozen=True)
class Leaf:
    source: str
    width: int = 1  # One character, or 0 for an assertion.


@dataclass(frozen=True)
class Repeat:
    body: Tree
    least: int
    most: int | None
    is_lazy: bool = False


@dataclass(frozen=True)
class Choice:
    """Any one of the sequences."""

    options: tuple[tuple[Tree, ...], ...]
    group: int | None = None  # Its number, if it captures.


Tree: TypeAlias = Leaf | Repeat | Choice

# Unlike Python's, RE2's named classes hold only ASCII.
PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
ASSERTIONS = {"A": r"\A", "z": r"\Z", "b": r"(?a:\b)", "B": r"(?!(?a:\b))"}
CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v"))
COUNTS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}
REPETITION = r"([*+?]|\{(0|[1-9][0-9]{0,8})(,(0|[1-9][0-9]{0,8})?)?\})\??"


def parse(pattern: str, *, captures: bool = False) -> Choice:
    """Without `captures`, no group has a number and no repetition is lazy, since neither changes which texts match."""
    parser = _Parser(pattern, captures)
    tree = parser.choice(frozenset(), 0)
    if parser.at < len(pattern):
        raise parser.error("this ) closes no group")
    if size_of(tree) > MAX_SIZE:
        raise UnsupportedError(f"a pattern may have at most {MAX_SIZE:,} parts, with its repetitions written out.")
    return tree


def shortest(tree: Tree) -> int:
    """The fewest characters in a match."""
    if isinstance(tree, Repeat):
        return tree.least * shortest(tree.body)
    return tree.width if isinstance(tree, Leaf) else min(sum(map(shortest, row)) for row in tree.options)


def size_of(tree: Tree) -> int:
    if isinstance(tree, Repeat):
        return max(tree.most or tree.least, 1) * size_of(tree.body) + 1
    return 1 if isinstance(tree, Leaf) else len(tree.options) + sum(map(size_of, itertools.chain(*tree.options)))


def _span(first: int, last: int) -> str:
    return f"\\U{first:08x}-\\U{last:08x}"


@functools.cache
def _categories() -> dict[str, str]:
    """The contents of a class for each general category of Unicode."""
    spans, first = {"Any": [_span(0, sys.maxunicode)]}, 0
    for category, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        length = len(list(run))
        for name in () if category == "Cn" else (category, category[0]):
            spans.setdefault(name, []).append(_span(first, first + length - 1))
        first += length
    return {name: "".join(each) for name, each in spans.items()}


def _copies(tree: Tree) -> int:
    if isinstance(tree, Repeat):
        return max(tree.most or tree.least, 1) * _copies(tree.body)
    return 1 if isinstance(tree, Leaf) else max(map(_copies, itertools.chain(*tree.options)), default=1)


def _character(source: str, flags: frozenset[str]) -> Leaf:
    return Leaf(f"(?i:{source})" if "i" in flags else source)


class _Parser:
    def __init__(self, pattern: str, captures: bool) -> None:
        self.pattern, self.captures = pattern, captures
        self.at = self.groups = self.categories = 0

    def error(self, reason: str) -> InvalidModelError:
        return InvalidModelError(f"{quoted(self.pattern)} is not valid RE2 syntax: at character {self.at}, {reason}.")

    def take(self, expected: str) -> re.Match[str] | None:
        if found := re.compile(expected, re.DOTALL).match(self.pattern, self.at):
            self.at = found.end()
        return found

    def choice(self, flags: frozenset[str], depth: int) -> Choice:
        if depth > MAX_NESTING:
            raise UnsupportedError(f"a pattern may nest at most {MAX_NESTING} groups, and this one nests more.")
        options: list[list[Tree]] = [[]]
        while not self.take(r"(?=\))|\Z"):
            if self.take(r"\|"):
                options.append([])
            elif found := self.take(REPETITION):
                if not options[-1] or self.take(REPETITION):
                    raise self.error("a repetition must follow a character or a group")
                options[-1][-1] = self.repeat(options[-1][-1], found, flags)
            elif found := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])"):
                changed = flags.union(found[1]).difference(found[2] or "")
                if found[3] == ")":
                    flags = changed
                else:
                    options[-1].append(self.group(changed, depth))
            elif self.take(r"\(\?P?<\w+>|\((?!\?)"):
                self.groups = number = self.groups + 1
                inner = self.group(flags, depth)
                options[-1].append(Choice(((inner,),), number) if self.captures and number <= MAX_GROUP else inner)
            elif self.take(r"\("):
                raise self.error("(? must start flags or a name, as RE2 has no lookaround")
            elif found := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                options[-1] += [_character(re.escape(each), flags) for each in found[1]]
            else:
                options[-1].append(self.leaf(flags))
        return Choice(tuple(map(tuple, options)))

    def group(self, flags: frozenset[str], depth: int) -> Tree:
        inner = self.choice(flags, depth + 1)
        if not self.take(r"\)"):
            raise self.error("a ) is missing")
        return inner.options[0][0] if list(map(len, inner.options)) == [1] else inner

    def repeat(self, body: Tree, found: re.Match[str], flags: frozenset[str]) -> Repeat:
        is_lazy = self.captures and (found[0] != found[1]) != ("U" in flags)
        if found[1] in COUNTS:
            return Repeat(body, *COUNTS[found[1]], is_lazy)
        least = int(found[2])
        repeat = Repeat(body, least, int(found[4]) if found[4] else None if found[3] else least, is_lazy)
        if (repeat.most is not None and repeat.most < least) or _copies(repeat) > MAX_REPEATS:
            raise self.error(f"the counts of a repetition must be in order, and at most {MAX_REPEATS}")
        return repeat

    def leaf(self, flags: frozenset[str]) -> Leaf:
        if self.take(r"\."):
            return Leaf("(?s:.)" if "s" in flags else ".")
        if found := self.take("[$^]"):
            return Leaf(f"(?m:{found[0]})" if "m" in flags else ASSERTIONS["A" if found[0] == "^" else "z"], 0)
        if found := self.take(r"\\([AzbB])"):
            return Leaf(ASSERTIONS[found[1]], 0)
        if self.take(r"\\C"):
            raise UnsupportedError(f"{quoted(self.pattern)} has \\C, but matching single bytes is not supported.")
        if found := self.take(r"\[(\^?)"):
            return _character(self.bracket(is_negated=bool(found[1])), flags)
        named = self.named_class()
        return _character(f"[{named}]" if named else re.escape(self.literal()), flags)

    def bracket(self, *, is_negated: bool) -> str:
        parts: list[str] = []
        while not (parts and self.take(r"\]")):
            if found := self.take(r"\[:(\^?)(.*?):\]"):
                if found[2] not in POSIX_CLASSES:
                    raise self.error(f"a class must be one of {', '.join(POSIX_CLASSES)}")
                parts.append(found[1] + POSIX_CLASSES[found[2]])
            elif named := self.named_class():
                parts.append(named)
            else:
                first = self.literal()
                last = self.literal() if self.take(r"-(?!\])") else first
                if last < first:
                    raise self.error("the ends of a range must be in order")
                parts.append(_span(ord(first), ord(last)))
        if not any(part.startswith("^") for part in parts):
            return f"[{'^' * is_negated}{''.join(parts)}]"
        # Python's classes cannot hold a negated one.
        return f"(?:(?{'!' if is_negated else '='}{'|'.join(f'[{part}]' for part in parts)})(?s:.))"

    def named_class(self) -> str | None:
        """What goes between the brackets of a Python class."""
        if found := self.take(r"\\([dswDSW])"):
            return "^" * found[1].isupper() + PERL_CLASSES[found[1].lower()]
        if found := self.take(r"\\([pP])(?:\{(\^?)(\w+)\}|([A-Z]))"):
            name = found[3] or found[4]
            if name not in _categories():
                raise UnsupportedError(
                    f"{quoted(self.pattern)} has the class {name}, but only Unicode's general categories, "
                    "such as L or Nd, are supported, and not its scripts."
                )
            self.categories += 1
            if self.categories > MAX_CATEGORIES:
                raise UnsupportedError(f"a pattern may name at most {MAX_CATEGORIES} of Unicode's categories.")
            return "^" * ((found[1] == "P") != bool(found[2])) + _categories()[name]
        return None

    def literal(self) -> str:
        if found := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self.take(r"\\x(?:([0-9a-fA-F]{2})|\{0*((?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4})\})"):
            return chr(int(found[1] or found[2], 16))
        if found := self.take(r"\\([afnrtv]|(?![0-9A-Za-z])[\x00-\x7f])"):
            return CONTROLS.get(found[1], found[1])
        if found := self.take(r"[^\\]"):
            return found[0]
        raise self.error("RE2 has no such escape" if self.at < len(self.pattern) else "a ] is missing")
