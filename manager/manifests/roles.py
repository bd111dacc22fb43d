"""Which columns hold the URLs, labels, captions and digests, and what kind of items they are."""

import difflib
import re
import shlex
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.info import Columns
from flowdc.format.names import Kind
from flowdc.settings.manifest import ManifestOptions

URL_START = re.compile(r"^\s*[Hh][Tt][Tt][Pp][Ss]?://")

_SUFFIX = r"//[^/?#]*/[^?#]*\.(?P<suffix>[A-Za-z0-9]{1,7})\s*(?:[?#]|$)"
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
_NAMES_SHOWN = 20


def find_columns(name: str, sample: pa.Table, options: ManifestOptions) -> Columns:
    """The columns' roles, under the manifest's own names."""
    url = _find_url_column(name, sample, options.url_col)

    def find(role: str, asked: str | None, *, by_default: bool = True) -> str | None:
        column = _match(asked or role, sample.column_names) if asked or by_default else None
        if asked and column is None:
            raise InputError(_no_such_column(name, asked, sample.column_names, f"--{role}-col"))
        if column and pa.types.is_nested(kind := sample[column].type):
            if not asked:
                return None
            raise InputError(
                f'Column "{column}" of {name} holds {kind}, and a {role} is a single value. '
                f"Give --{role}-col another column."
            )
        return column

    return Columns(
        url=url,
        label=find("label", options.label_col),
        caption=find("caption", options.caption_col),
        hash=find("hash", options.hash_col, by_default=False),
    )


def infer_kind(urls: pa.ChunkedArray) -> Kind:
    """A URL without a telling suffix counts as an image only if such URLs are the most."""
    urls = urls.filter(_are_urls(urls))
    votes = _suffix_votes(urls)
    if votes.total() * 2 < len(urls):
        votes["image"] += len(urls) - votes.total()
    for kind, count in votes.items():
        if count >= _CLEAR_MAJORITY * votes.total():
            return kind
    return "any" if votes else "image"


def url_counts(sample: pa.Table) -> dict[str, int]:
    """How many URLs each column has, for those that have any."""
    counts = {name: pc.sum(_are_urls(sample[name])).as_py() for name in sample.column_names}
    return {name: count for name, count in counts.items() if count}


def _find_url_column(name: str, sample: pa.Table, asked: str | None) -> str:
    counts = url_counts(sample)
    if asked and (column := _match(asked, sample.column_names)) in counts:
        return column
    if not counts:
        raise InputError(
            f"{name} has no http:// or https:// URL. "
            f"Its columns are {_listed(sample.column_names)}. Write the URLs in full."
        )
    likely = _likely_url_columns(sample, counts)
    choice = f"--url-col {shlex.quote(likely[0])}"
    if asked:
        fault = f'no URLs in column "{column}"' if column else f'no column "{asked}"'
        raise InputError(f'{name} has {fault}. "{likely[0]}" holds URLs: pass {choice}.')
    if len(likely) > 1:
        raise InputError(
            f"{name} has URLs in several columns: {_listed(likely)}. Choose one, as in {choice}."
        )
    return likely[0]


def _likely_url_columns(sample: pa.Table, counts: dict[str, int]) -> list[str]:
    """Beside a column of media files, one of pages or licences is not what the user is after."""
    media = {
        name: _suffix_votes(sample[name].cast(pa.string()), but="any").total() for name in counts
    }
    names = [name for name in counts if 10 * counts[name] >= max(counts.values())]
    names = [name for name in names if 2 * media[name] > counts[name]] or names
    return [called_url] if (called_url := _match("url", names)) else names


def _are_urls(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.type not in (pa.string(), pa.binary()):
        return pa.chunked_array([], pa.bool_())
    return pc.match_substring_regex(values, URL_START.pattern)


def _suffix_votes(urls: pa.ChunkedArray, but: Kind | None = None) -> Counter[Kind]:
    suffixes = pc.ascii_lower(pc.struct_field(pc.extract_regex(urls, _SUFFIX), 0))
    votes: Counter[Kind] = Counter()
    for entry in pc.value_counts(suffixes).to_pylist():
        if (kind := _KIND_OF_SUFFIX.get(entry["values"])) and kind != but:
            votes[kind] += entry["counts"]
    return votes


def _match(wanted: str, names: list[str]) -> str | None:
    """The column called `wanted`, or else the first that differs only in case and spacing."""
    if wanted in names:
        return wanted
    return next((name for name in names if _folded(name) == _folded(wanted)), None)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _no_such_column(name: str, asked: str, names: list[str], flag: str) -> str:
    close = difflib.get_close_matches(asked, names, 1)
    remedy = (
        f"Did you mean {flag} {shlex.quote(close[0])}?" if close else f"Give {flag} one of them."
    )
    return f'{name} has no column "{asked}". Its columns are {_listed(names)}. {remedy}'


def _listed(names: list[str]) -> str:
    shown = ", ".join(f'"{name[:60]}"' for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
