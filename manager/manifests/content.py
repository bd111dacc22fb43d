"""What a value's text tells: whether it is a URL, and of what kind of item."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.names import Kind

_URL_START = re.compile(r"^\s*[Hh][Tt][Tt][Pp][Ss]?://")  # for both Python and Arrow
_SUFFIX = r"//[^/?#]*/[^?#]*\.(?P<suffix>[A-Za-z0-9]{1,11})\s*(?:[?#]|$)"
_SUFFIXES: dict[Kind, str] = {
    "image": "jpg jpeg jpe jfif png gif webp bmp tif tiff avif heic heif jxl jp2 svg ico",
    "text": "txt text md rst csv tsv json jsonl xml tex srt vtt",
    "audio": "wav mp3 flac ogg oga opus m4a aac aif aiff wma",
    "video": "mp4 m4v mov mkv webm avi mpg mpeg wmv flv ogv",
    "any": "pdf zip gz tgz bz2 xz zst tar 7z bin dat npy npz h5 hdf5 nc parquet pt safetensors "
    "doc docx ppt pptx xls xlsx epub dcm nii fits glb obj ply stl html htm",
}
_KIND_OF_SUFFIX = {suffix: kind for kind, words in _SUFFIXES.items() for suffix in words.split()}
_CLEAR_MAJORITY = 0.9


def is_url(text: str) -> bool:
    return bool(_URL_START.match(text))


def ends_in_suffix(text: str) -> bool:
    return text.rpartition(".")[2].lower() in _KIND_OF_SUFFIX


def urls_among(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.type not in (pa.string(), pa.binary()):
        return pa.chunked_array([], pa.string())
    return values.filter(pc.match_substring_regex(values, _URL_START.pattern)).cast(pa.string())


def count_kinds(urls: pa.ChunkedArray) -> Counter[Kind]:
    """The kinds that the URLs' suffixes stand for."""
    suffixes = pc.ascii_lower(pc.struct_field(pc.extract_regex(urls, _SUFFIX), 0))
    counts: Counter[Kind] = Counter()
    for entry in pc.value_counts(suffixes).to_pylist():
        if kind := _KIND_OF_SUFFIX.get(entry["values"]):
            counts[kind] += entry["counts"]
    return counts


def infer_kind(urls: pa.ChunkedArray) -> Kind:
    """URLs without a telling suffix count as images if they are the most, and else not at all."""
    counts = count_kinds(urls)
    if 2 * counts.total() < len(urls):
        counts["image"] += len(urls) - counts.total()
    kind, count = counts.most_common(1)[0]
    return kind if count >= _CLEAR_MAJORITY * counts.total() else "any"


def no_urls(name: str) -> InputError:
    return InputError(
        f"{name} has no column of URLs. Each must be a value of its own, written in full, "
        "from http:// or https:// on."
    )
