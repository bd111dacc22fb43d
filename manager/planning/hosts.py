"""Which host each URL belongs to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.urls import MAX_URL_LENGTH, parse_url

NO_HOST = 0

# The start of a URL, up to the character that ends its authority. It alone decides the host.
_START = r"^(?P<start>[^/]*//[^/?#]*[/?#]?)"


def url_starts(urls: pa.ChunkedArray) -> pa.DictionaryArray:
    starts = pc.struct_field(pc.extract_regex(urls, _START), 0)
    if (pc.max(pc.binary_length(urls)).as_py() or 0) > MAX_URL_LENGTH:
        starts = pc.if_else(pc.greater(pc.utf8_length(urls), MAX_URL_LENGTH), "", starts)
    return starts.fill_null("").combine_chunks().dictionary_encode()


class HostNumbers(dict[str, int]):
    """Numbers the hosts as they appear. `parse_url` sees each distinct start of a URL only once."""

    def __init__(self) -> None:
        self._by_host: dict[str | None, int] = {None: NO_HOST}

    def __missing__(self, start: str) -> int:
        url = parse_url(start)
        number = self._by_host.setdefault(url.origin.host if url else None, len(self._by_host))
        self[start] = number
        return number

    def of(self, starts: pa.DictionaryArray) -> NDArray[np.int32]:
        distinct = starts.dictionary.to_numpy(zero_copy_only=False)
        numbers = np.fromiter(map(self.__getitem__, distinct), np.int32, len(distinct))
        return numbers.take(np.asarray(starts.indices, np.intp))

    def names(self) -> pa.Array:
        """Each number's host. That of NO_HOST is null."""
        return pa.array(list(self._by_host), pa.string())
