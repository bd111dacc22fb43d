"""What a value's text tells: whether it is a URL, and of what kind of item."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.names import Kind
from flowdc.locations import PATH, SCHEMES, SOURCE_URL

UrlTest = Callable[[str], bool]

# These patterns are for both Python and Arrow.
WEB = r"(?i:https?):(?://|\\/\\/)"  # JSON may escape the slashes
OPENER = r"\s*(?:[A-Za-z]{0,8}\(|[\[{])"  # of a list or an object; R prints c("a", "b")
ENCLOSED = rf"""^{OPENER}(?:\s*(?:(?i:null),\s*)*|(?s:.*)["']){WEB}"""
# Keys whose links describe an item or a document, as in COCO, JSON-LD and IIIF.
BESIDE_ITEMS = (
    r"licen[cs]e|rights|thumb|avatar|logo|permalink|homepage|page_?url|provider|see_?also"
    r"|@context|@type|\$schema"
)

_URL_START = rf"^\s*(?i:https?)://|{SOURCE_URL}"
_URL_CELL = re.compile(f"{_URL_START}|{ENCLOSED}")
_WEB_CELL = re.compile(r"""\s*(?:\[\s*["'])?https?://""", re.IGNORECASE)
_SCHEME = r"^\s*(?P<scheme>[A-Za-z][A-Za-z0-9+.-]{0,15}://|data:)"
_SUFFIX = (
    r"(?:^\s*(?i:s3|file):.*|^[^:]*|//[^/?#]*/[^?#]*)\.(?P<suffix>[A-Za-z0-9]{1,11})\s*(?:[?#]|$)"
)
SUFFIXES: dict[Kind, str] = {
    "image": "jpg jpeg jpe jfif png gif webp bmp tif tiff avif heic heif jxl jp2 svg ico",
    "text": "txt text md rst csv tsv json jsonl xml tex srt vtt",
    "audio": "wav mp3 flac ogg oga opus m4a aac aif aiff wma",
    "video": "mp4 m4v mov mkv webm avi mpg mpeg wmv flv ogv",
    "pdf": "pdf",
    "any": "zip gz tgz bz2 xz zst tar 7z bin dat npy npz h5 hdf5 nc parquet pt safetensors "
    "doc docx ppt pptx xls xlsx epub dcm nii fits glb obj ply stl html htm",
}
_KIND_OF_SUFFIX = {suffix: kind for kind, words in SUFFIXES.items() for suffix in words.split()}
_CLEAR_MAJORITY = 0.9
_SCHEMES = [f"{scheme}://" for scheme in SCHEMES]
_SUPPORTED = "http(s)://, s3://, file:// or a path"


def is_url(text: str) -> bool:
    return bool(_URL_CELL.match(text))


def is_web_url(text: str) -> bool:
    """All that a literal reading takes for a URL."""
    return bool(_WEB_CELL.match(text))


def is_path(text: str) -> bool:
    """A word with a dot in it, such as the heading image.url, is none."""
    return ("/" in text or ends_in_suffix(text.strip())) and bool(re.match(PATH, text))


def ends_in_suffix(text: str) -> bool:
    return text.rpartition(".")[2].lower() in _KIND_OF_SUFFIX


def urls_among(values: pa.Array, *, paths: bool = False) -> pa.Array:
    if values.type not in (pa.string(), pa.binary()):
        return pa.array([], pa.string())
    pattern = f"{_URL_START}|{PATH}" if paths else _URL_START
    return values.filter(pc.match_substring_regex(values, pattern)).cast(pa.string())


def count_kinds(urls: pa.Array) -> Counter[Kind]:
    """The kinds that the URLs' suffixes stand for."""
    suffixes = pc.ascii_lower(pc.struct_field(pc.extract_regex(urls, _SUFFIX), 0))
    counts: Counter[Kind] = Counter()
    for entry in pc.value_counts(suffixes).to_pylist():
        if kind := _KIND_OF_SUFFIX.get(entry["values"]):
            counts[kind] += entry["counts"]
    return counts


def infer_kind(urls: pa.Array) -> Kind:
    """URLs without a telling suffix count as images if they are the most, and else not at all."""
    counts = count_kinds(urls)
    if 2 * counts.total() < len(urls):
        counts["image"] += len(urls) - counts.total()
    kind, count = counts.most_common(1)[0]
    return kind if count >= _CLEAR_MAJORITY * counts.total() else "any"


def suffixes_tell_kind(urls: pa.Array) -> bool:
    return 2 * count_kinds(urls).total() >= len(urls)


class NoUrlsError(InputError):
    has_no_rows = False  # the file is at most a header


def no_rows(name: str) -> NoUrlsError:
    refusal = NoUrlsError(f"{name} has no rows. Give a manifest with at least one URL.")
    refusal.has_no_rows = True
    return refusal


def no_urls(name: str, cells: Iterable[str] = ()) -> NoUrlsError:
    """`cells` are some of the file's, which may show the cause."""
    if schemes := count_other_schemes(pa.array(itertools.islice(cells, 10_000), pa.string())):
        [(scheme, _)] = schemes.most_common(1)
        return NoUrlsError(f"{name} has only {scheme} URLs. {scheme_advice(scheme)}")
    return NoUrlsError(f"{name} has no column of URLs. Write each in full, as {_SUPPORTED}.")


def count_other_schemes(texts: pa.Array) -> Counter[str]:
    """How many of the texts start with each scheme that is not supported, such as ftp://."""
    schemes = pc.ascii_lower(pc.struct_field(pc.extract_regex(texts, _SCHEME), 0)).drop_null()
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(schemes).to_pylist()}
    return Counter({name: n for name, n in counts.items() if name not in _SCHEMES})


def scheme_advice(scheme: str) -> str:
    form = "https://storage.googleapis.com/BUCKET/KEY" if scheme == "gs://" else _SUPPORTED
    return f"That scheme is not supported. Write them as {form}."
