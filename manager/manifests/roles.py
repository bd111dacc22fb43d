"""Which columns hold the URLs, labels, captions and digests."""

import difflib
import re
import shlex

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.info import Columns
from flowdc.manager.manifests.content import count_kinds, no_urls, urls_among
from flowdc.settings.manifest import ManifestOptions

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


def _find_url_column(name: str, sample: pa.Table, asked: str | None) -> str:
    urls = {column: urls_among(sample[column]) for column in sample.column_names}
    column = _match(asked, sample.column_names) if asked else None
    if column is not None and len(urls[column]):
        return column
    if not any(map(len, urls.values())):
        raise no_urls(name)
    likely = _likely_url_columns(urls)
    choice = f"--url-col {shlex.quote(likely[0])}"
    if asked:
        fault = f'no URLs in column "{column}"' if column else f'no column "{asked}"'
        raise InputError(f'{name} has {fault}. "{likely[0]}" holds URLs: pass {choice}.')
    if len(likely) > 1:
        raise InputError(
            f"{name} has URLs in several columns: {_listed(likely)}. Choose one, as in {choice}."
        )
    return likely[0]


def _likely_url_columns(urls: dict[str, pa.ChunkedArray]) -> list[str]:
    """Beside a column of media files, one of pages or licences is not what the user is after."""

    def has_media(name: str) -> bool:
        kinds = count_kinds(urls[name])
        return 2 * (kinds.total() - kinds["any"]) > len(urls[name])

    most = max(map(len, urls.values()))
    called_url = _match("url", [name for name in urls if len(urls[name])])
    names = [name for name in urls if 10 * len(urls[name]) >= most or name == called_url]
    media = list(filter(has_media, names))
    if called_url is None:
        return media or names
    return [called_url] if called_url in media or not media else [*media, called_url]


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
