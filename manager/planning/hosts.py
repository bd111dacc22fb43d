"""Which host each URL belongs to."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.locations import ON_DISK, parse_location
from flowdc.manager.manifests.sizes import text_bytes
from flowdc.urls import MAX_URL_LENGTH, parse_url

NO_HOST = 0

# The start of a URL, up to the character that ends its authority. It alone decides the host.
_START = r"^(?P<start>[^/]*//[^/?#]*[/?#]?)"
# The usual start, whose host is valid and needs no change.
_PLAIN_START = r"^https?://(?:[a-z0-9_-]{1,40}\.){0,5}[a-z0-9_-]{1,40}/$"
_SCHEME_LENGTH = len("https://")


def distinct_starts(batches: list[pa.Array]) -> tuple[pa.Array, list[NDArray[np.int32]]]:
    """The starts of these URLs as they first appear, and for each batch, which one each URL has."""
    encoded = pa.chunked_array(list(map(_starts, batches))).dictionary_encode()
    return encoded.chunks[-1].dictionary, [
        np.broadcast_to(starts.indices.to_numpy(), len(urls))
        for starts, urls in zip(encoded.chunks, batches, strict=True)
    ]


def _starts(urls: pa.Array) -> pa.Array:
    """Enough of each URL to tell its host. If that is the same for all, it is given once.

    They are bytes, as nothing makes a parquet file's text valid UTF-8.
    """
    urls = _with_one_start_for_paths(urls.fill_null("") if urls.null_count else urls)
    offsets, content = text_bytes(urls)
    lengths = np.diff(offsets)
    firsts = content[offsets[:-1][lengths > 0]]
    may_have_spaces = ((firsts <= ord(" ")) | (firsts > 127)).any()
    if may_have_spaces or lengths.max() > MAX_URL_LENGTH:
        return _by_pattern(pc.if_else(pc.greater(pc.utf8_length(urls), MAX_URL_LENGTH), "", urls))
    first, last = _by_pattern(urls.take([0, len(urls) - 1])).to_pylist()
    if first == last and first.endswith(b"/") and pc.all(pc.starts_with(urls, first)).as_py():
        return pa.array([first])
    # Cutting at the first slash after the scheme is several times quicker than the pattern.
    after_scheme = np.minimum(offsets[:-1] + _SCHEME_LENGTH, offsets[1:])
    slashes = pc.find_substring(_cuts(content, after_scheme, offsets[1:]), "/")
    slashes = slashes.fill_null(-1).to_numpy()[::2]
    ends = np.where(slashes < 0, offsets[1:], after_scheme + slashes + 1)
    return _cuts(content, offsets[:-1], ends).drop_null()


def _with_one_start_for_paths(urls: pa.Array) -> pa.Array:
    """It takes a whole cell to tell a path. The pattern is slow, so web URLs are spared it."""
    is_other = pc.invert(pc.or_(pc.starts_with(urls, "https://"), pc.starts_with(urls, "http://")))
    is_path = pc.match_substring_regex(urls.filter(is_other), ON_DISK)
    if not pc.any(is_path).as_py():
        return urls
    return pc.if_else(pc.replace_with_mask(is_other, is_other, is_path), "file:///", urls)


def _cuts(
    content: NDArray[np.uint8], starts: NDArray[np.int32], ends: NDArray[np.int32]
) -> pa.Array:
    """Those ranges of `content`, without a copy. A null stands for each gap between them."""
    edges = np.stack([starts, ends], axis=1).astype(np.int32)
    every_other = np.full(len(starts) // 4 + 1, 0b01010101, np.uint8)
    buffers = list(map(pa.py_buffer, (every_other, edges, content)))
    return pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, buffers)


def _by_pattern(urls: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(urls, _START), 0).fill_null("").cast(pa.binary())


class HostNumbers:
    """Numbers the hosts as they appear."""

    def __init__(self, *, web_only: bool = False) -> None:
        self._parse = parse_url if web_only else parse_location
        self._numbers: dict[str | None, int] = {None: NO_HOST}
        self._by_plain_start: dict[bytes, int] = {}

    def of(self, starts: pa.Array) -> NDArray[np.int32]:
        texts = starts.to_numpy(zero_copy_only=False)
        known = map(self._by_plain_start.get, texts, itertools.repeat(-1))
        numbers = np.fromiter(known, np.int32, len(texts))
        new = np.flatnonzero(numbers < 0)
        is_plain = pc.match_substring_regex(starts.take(new), _PLAIN_START)
        for place, start, plain in zip(new.tolist(), texts[new], is_plain.to_pylist(), strict=True):
            if plain:
                host: str | None = start[start.index(b":") + 3 : -1].decode()
            else:
                url = self._parse(start.decode(errors="replace"))
                host = url.origin.host if url else None
            numbers[place] = number = self._numbers.setdefault(host, len(self._numbers))
            if plain:
                self._by_plain_start[start] = number
        return numbers

    def names(self) -> pa.Array:
        """Each number's host. That of NO_HOST is null."""
        return pa.array(list(self._numbers), pa.string())
