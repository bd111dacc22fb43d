"""Matching paths against robots.txt's patterns, without trying each of them.

Shops publish tens of thousands of patterns. Each is filed under text that any path it matches must
contain, so a path is compared only with the patterns filed under its own substrings.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

_WORTH_AN_INDEX = 24  # patterns
_KEY_LENGTH = 4


class _Rule(NamedTuple):
    """Rules sort by precedence: the highest rank wins, and Allow wins a tie."""

    rank: int  # in robots.txt, the pattern's length
    allows: bool
    pieces: list[str]  # the text between the wildcards
    is_anchored: bool  # the pattern ends with $

    def matches(self, path: str) -> bool:
        pieces = self.pieces
        if not path.startswith(pieces[0]):
            return False
        position = len(pieces[0])
        for piece in pieces[1:]:  # the first occurrence always does, so nothing backtracks
            if (position := path.find(piece, position)) < 0:
                return False
            position += len(piece)
        if not self.is_anchored:
            return True
        return path.endswith(pieces[-1]) if len(pieces) > 1 else position == len(path)


class PathRules:
    __slots__ = ("_by_prefix", "_by_substring", "_prefix_lengths", "_rules", "_substring_lengths")

    def __init__(self, patterns: Iterable[tuple[str, bool]], *, first_wins: bool = False) -> None:
        """Each pattern comes with whether it allows. A path that none matches is allowed."""
        self._rules = [_rule(*pattern) for pattern in dict.fromkeys(patterns)]
        if first_wins:
            self._rules = [rule._replace(rank=-place) for place, rule in enumerate(self._rules)]
        if len(self._rules) >= _WORTH_AN_INDEX:
            self._build_index()

    def allow(self, target: str) -> bool:
        if not self._rules:
            return True
        path = _comparable(target)
        candidates = self._candidates(path) if len(self._rules) >= _WORTH_AN_INDEX else self._rules
        matching = [rule for rule in candidates if rule.matches(path)]
        return not matching or max(matching).allows

    def _build_index(self) -> None:
        self._by_prefix: dict[str, list[_Rule]] = {}
        self._by_substring: dict[str, list[_Rule]] = {}
        for rule in self._rules:
            if len(rule.pieces) == 1:
                self._by_prefix.setdefault(rule.pieces[0], []).append(rule)
            else:
                key = min(_keys(rule), key=lambda key: len(self._by_substring.get(key, ())))
                self._by_substring.setdefault(key, []).append(rule)
        self._prefix_lengths = set(map(len, self._by_prefix))
        self._substring_lengths = set(map(len, self._by_substring))

    def _candidates(self, path: str) -> Iterator[_Rule]:
        for length in self._prefix_lengths:
            yield from self._by_prefix.get(path[:length], ())
        for length in self._substring_lengths:
            substrings = {path[at : at + length] for at in range(len(path) - length + 1)}
            for key in filter(self._by_substring.__contains__, substrings):
                yield from self._by_substring[key]


def _rule(pattern: str, allows: bool) -> _Rule:
    first, *rest = pattern.removesuffix("$").split("*")
    pieces = [_comparable(piece) for piece in (first, *filter(None, rest[:-1]), *rest[-1:])]
    is_anchored = pattern.endswith("$")
    return _Rule(sum(map(len, pieces)) + len(rest) + is_anchored, allows, pieces, is_anchored)


def _keys(rule: _Rule) -> list[str]:
    """Short pieces serve too: they may be all that tells one pattern from the next."""
    return [
        piece[at : at + _KEY_LENGTH]
        for piece in rule.pieces
        if len(piece) > 1
        for at in range(max(1, len(piece) - _KEY_LENGTH + 1))
    ] or list(rule.pieces)


def _comparable(text: str) -> str:
    """Escapes mean what they stand for, except that an escaped slash is no slash."""
    if "%" not in text:
        return text
    return unquote(text.replace("%2f", "%2F").replace("%2F", "%252F"), errors="surrogateescape")
