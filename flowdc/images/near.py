"""Finding the groups of pictures that look alike, in time that grows as their number does.

Each round sorts the views by another few of their bytes, and compares each view with the next few
in that order. Near twins differ in few bits, so in some round they agree on the leading bytes and
become neighbours. No view has more comparisons than another, however many look the same.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.images.perceptual import PATTERN, VIEW, are_near, count_bits

Views = NDArray[np.void]
Places = NDArray[np.intp]

_ROUNDS, _NEIGHBOURS = 32, 8
_BLOCK = 1 << 16
_QUICK_BITS = 14  # of 64: nearly all near views differ in fewer, and nearly all others in more
# With so few bits set, only colours differ, and near colours would chain black to white.
_PLAIN_BITS = 8
_MIX = np.uint64(0x9E3779B97F4A7C15)
_DIGITS = 2 * VIEW.itemsize


def is_hash(texts: pa.ChunkedArray) -> NDArray[np.bool_]:
    """A recipe is a stranger's file, and may have anything in its column of hashes."""
    if texts.type != pa.string():
        return np.zeros(len(texts), np.bool_)
    return np.asarray(pc.match_substring_regex(texts, PATTERN).fill_null(False), np.bool_)


def whole_views(hashes: pa.ChunkedArray) -> Views:
    return _views(pc.utf8_slice_codeunits(hashes, 0, _DIGITS))


def central_views(hashes: pa.ChunkedArray) -> Views:
    return _views(pc.utf8_slice_codeunits(hashes, -_DIGITS))


def near_groups(views: Views) -> Places:
    """For each view, the place of the first in its group. `views` may be a mapped file."""
    groups = np.arange(len(views))
    digests = np.concatenate([np.empty(0, np.uint64), *map(_digests, _blocks(views))])
    order = np.argsort(digests)
    del digests
    for start in range(0, len(order), _BLOCK):
        places = order[start : start + _BLOCK + 1]
        is_equal = (block := views[places])[1:] == block[:-1]
        _join(groups, places[1:][is_equal], places[:-1][is_equal])
    del order
    is_rich = [count_bits(block["bits"]) > _PLAIN_BITS for block in _blocks(views)]
    is_distinct = _roots(groups, groups) == np.arange(len(views))
    distinct = np.flatnonzero(is_distinct & np.concatenate([np.empty(0, np.bool_), *is_rich]))
    for number in range(_ROUNDS if len(distinct) > 1 else 0):
        _search(views, _sorted(views, distinct, number), number % 4, groups)
    return _roots(groups, groups)


def _views(texts: pa.ChunkedArray) -> Views:
    return np.frombuffer(bytes.fromhex("".join(texts.to_pylist())), VIEW)


def _blocks(views: Views) -> Iterator[Views]:
    return (views[start : start + _BLOCK] for start in range(0, len(views), _BLOCK))


def _digests(views: Views) -> NDArray[np.uint64]:
    digests = np.zeros(len(views), np.uint64)
    for part in (*views["bits"].T, *views["colour"].T):
        digests = (digests ^ digests >> np.uint64(32) ^ part) * _MIX
    return digests


def _sorted(views: Views, places: Places, round_number: int) -> Places:
    """A view's place fills the low bits of its key, as a plain sort is many times as quick."""
    stride = 2 * (round_number % 16) + 1 + 2 * (round_number // 16)
    chosen = (round_number + stride * np.arange(8)) % 32
    low = np.uint64((1 << len(views).bit_length()) - 1)
    content, keys = views.view(np.uint8).reshape(-1, VIEW.itemsize), places.astype(np.uint64)
    for start in range(0, len(places), _BLOCK):
        some = content.take(places[start : start + _BLOCK], axis=0)
        keys[start : start + _BLOCK] |= some.take(chosen, axis=1).view(">u8")[:, 0] & ~low
    keys.sort()
    keys &= low
    return keys.view(np.intp)


def _search(views: Views, order: Places, word: int, groups: Places) -> None:
    for start in range(0, len(order), _BLOCK):
        places = order[start : start + _BLOCK + _NEIGHBOURS]
        block, roots = views.take(places), _roots(groups, places)
        words = np.ascontiguousarray(block["bits"][:, word])
        for gap in range(1, _NEIGHBOURS + 1):
            is_close = np.bitwise_count(words[gap:] ^ words[:-gap]) <= _QUICK_BITS
            first = np.flatnonzero(is_close & (roots[gap:] != roots[:-gap]))
            first = first[are_near(block[first], block[first + gap])]
            _join(groups, places[first], places[first + gap])


def _join(groups: Places, one: Places, other: Places) -> None:
    """Union-find for many pairs at once. A group's root is its lowest place."""
    while len(one):
        one, other = _roots(groups, one), _roots(groups, other)
        one, other = one[one != other], other[one != other]
        np.minimum.at(groups, np.maximum(one, other), np.minimum(one, other))


def _roots(groups: Places, places: Places) -> Places:
    """Also shortens the way from each of `places` to its root."""
    parents = groups[places]
    while not np.array_equal(further := groups[parents], parents):
        groups[places] = parents = further
    return parents
