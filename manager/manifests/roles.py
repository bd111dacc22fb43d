"""Which columns hold the URLs, labels, captions and digests."""

import difflib
import re
import shlex
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.manager.manifests.content import (
    BESIDE_ITEMS,
    count_kinds,
    no_urls,
    suffixes_tell_kind,
    urls_among,
)
from flowdc.manager.manifests.nested import Place, together, values_at

IMAGE_CAPTIONS = ("caption", "text", "captions")  # also LAION's, COYO's, DataComp's and SBU's

_NAMES_SHOWN = 20
_LIKE_A_LABEL = re.compile(
    r"species(_?name)?|scientific_?name|(class|category|label|taxon)(_?name|_?id)?|labels"
    r"|(common|vernacular)_?name|synset|wnid|breed"
)
_LIKE_A_CAPTION = re.compile(r"captions?(_\w+)?|\w+_caption|text|alt(_?text)?|description|prompt")
# What a link beside the item usually leads to.
_ASIDE = re.compile(
    rf"{BESIDE_ITEMS}|reference|page|landing|occurrence|author|creator|owner|user|profile|icon"
    r"|preview|(?<![a-z])small"
)
_NEVER = re.compile(r"@context|@type|\$schema")
_JSON_OBJECT = r"""^[\s\[]*\{\s*["'][^"']*["']\s*:"""
_ITEM = re.compile(
    r"image|img|photo|picture|media|video|audio|sound|file|original|download|content"
)


def find_url_column(
    name: str, sample: pa.RecordBatch, places: dict[str, Place], asked: str | None
) -> tuple[Place, list[str]]:
    """Where the URLs are, and which other places may hold items."""
    column = match_name(asked, places) if asked else None
    if column is not None and len(urls_among(values_at(sample, places[column]), paths=True)):
        return places[column], []
    values = {key: values_at(sample, p) for key, p in places.items() if not _NEVER.search(key)}
    urls = {key: found for key in values if len(found := urls_among(values[key]))}
    # Beside the items' URLs, a path is most often the name to save the item under.
    has_items = any(_has_media(urls[key]) or not _ASIDE.search(key.casefold()) for key in urls)
    for key in [key for key in values if not has_items or _folded(key) == "url"]:
        if suffixes_tell_kind(found := urls_among(values[key], paths=True)) and len(found):
            urls[key] = found
    if not urls:
        raise no_urls(name, (text for texts in values.values() for text in _texts(texts[:20])))
    media = [key for key in urls if _has_media(urls[key])]
    # In a list or an object, or several in one text.
    packed = [k for k in urls if places[k].steps or not values[k].equals(sample[places[k].column])]
    asides = {key for key in urls if _ASIDE.search(key.casefold())} | {
        key  # JSON text with details of the row
        for key in packed
        if not (places[key].steps or _is_named_like_items(key))
        and pc.any(pc.match_substring_regex(sample[key], _JSON_OBJECT)).as_py()
    }
    likely = _likely_url_columns(urls, media, packed, asides)
    of_asked = [key for key in likely if key.rpartition(".")[0] == asked]
    if (fields := of_asked if asked else likely[1:] and likely) and (
        place := together([places[key] for key in fields])
    ):
        return place, []
    choice = f"--url-col {shlex.quote(likely[0])}"
    if asked:
        fault = f'no URLs in column "{column}"' if column else f'no column "{asked}"'
        raise InputError(f'{name} has {fault}. "{likely[0]}" holds URLs: pass {choice}.')
    if len(likely) > 1:
        raise InputError(
            f"{name} has URLs in several columns: {listed(likely)}. Choose one, as in {choice}."
        )
    others = [key for key in urls if key in media + packed or _is_named_like_items(key)]
    return places[likely[0]], [key for key in others if key != likely[0]]


def _likely_url_columns(
    urls: dict[str, pa.Array], media: list[str], packed: list[str], asides: set[str]
) -> list[str]:
    """A plain column of media files, or else a list of items, or else whatever has most URLs."""
    called_url = match_name("url", urls) or match_name(
        "coco_url", urls
    )  # COCO also links to Flickr
    names = [name for name in urls if name not in packed and (name in media or name not in asides)]
    if called_url in media:
        return [str(called_url)]
    if not any(name in media and name not in asides for name in names):
        inner = [name for name in packed if name not in asides]
        items = [name for name in inner if name in media] or [
            name for name in inner if name == called_url or _is_named_like_items(name)
        ]
        if items:
            return [name for name in items if name == called_url] or items
        names = names + inner or list(urls)
    most = max(len(urls[name]) for name in names)
    names = [name for name in names if 10 * len(urls[name]) >= most or name == called_url]
    media = [name for name in names if name in media]
    if asides.issuperset(media) and (others := [name for name in names if name not in asides]):
        # A thumbnail's suffix does not make it the item. Only another column's name settles that.
        if media:
            return list(filter(_is_named_like_items, others)) or [*others, *media]
        names = others
    if called_url is None or called_url not in names:
        return [name for name in media if name not in asides] or media or names
    return [*media, called_url]


def _is_named_like_items(name: str) -> bool:
    return bool(_ITEM.search(name.casefold())) and not _ASIDE.search(name.casefold())


def _has_media(urls: pa.Array) -> bool:
    kinds = count_kinds(urls)
    return 2 * (kinds.total() - kinds["any"] - kinds["pdf"]) > len(urls)


def _texts(values: pa.Array) -> list[str]:
    return list(values.drop_null().to_pylist()) if values.type == pa.string() else []


def find_role(
    name: str, schema: pa.Schema, role: str, asked: str | None, defaults: Iterable[str] = ()
) -> str | None:
    """The column that was asked for, or else the first of the `defaults` that can have the role."""

    def fits(column: str) -> bool:
        kind = schema.field(column).type
        is_texts = pa.types.is_list(kind) and kind.value_type == pa.string()
        return not pa.types.is_nested(kind) or (role == "caption" and is_texts)

    if not asked:
        for default in defaults:
            column = match_name(default, schema.names)
            if column and fits(column) and (default.endswith(role) or _holds_text(schema, column)):
                return column
        return None
    if (column := match_name(asked, schema.names)) is None:
        raise InputError(_no_such_column(name, asked, schema.names, f"--{role}-col"))
    if not fits(column):
        raise InputError(
            f'Column "{column}" of {name} holds {schema.field(column).type}, and a {role} is a '
            f"single value. Give --{role}-col another column."
        )
    return column


def unused_role(schema: pa.Schema, role: str, taken: Iterable[str | None]) -> list[str]:
    """A notice, if some columns look as if they had this role, which no column has."""
    pattern = _LIKE_A_LABEL if role == "label" else _LIKE_A_CAPTION
    names = [
        field.name
        for field in schema
        if pattern.fullmatch(_folded(field.name).rpartition(".")[2].rpartition(":")[2])
        and field.name not in taken
        and not pa.types.is_nested(field.type)
    ]
    if not names:
        return []
    return [
        f"No column is taken as the {role}. {listed(names)} {'look' if names[1:] else 'looks'} "
        f"like one: pass --{role}-col {shlex.quote(names[0])}."
    ]


def _holds_text(schema: pa.Schema, column: str) -> bool:
    kind = schema.field(column).type
    return kind == pa.string() or bool(pa.types.is_list(kind))


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """The column called `wanted`, or else the first that differs only in case and spacing."""
    if wanted in (names := list(names)):
        return wanted
    return next((name for name in names if _folded(name) == _folded(wanted)), None)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _no_such_column(name: str, asked: str, names: list[str], flag: str) -> str:
    close = difflib.get_close_matches(asked, names, 1)
    remedy = (
        f"Did you mean {flag} {shlex.quote(close[0])}?" if close else f"Give {flag} one of them."
    )
    return f'{name} has no column "{asked}". Its columns are {listed(names)}. {remedy}'


def listed(names: list[str]) -> str:
    shown = ", ".join(f'"{name[:60]}"' for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
