"""A host of pictures that all look different, and what tests of curating ask of a dataset."""

import functools
from pathlib import Path

import flowdc
from tests.support import pictures
from tests.support.living import OPTIONS
from tests.support.origin import reply


@functools.cache
def picture(seed, size=(200, 150), quality=90):
    """The same `seed` is the same picture, at any size and quality."""
    return pictures.encoded(pictures.photo(400, 300, seed).resize(size), quality=quality)


def serve(origin, name, body, *headers):
    origin.answers[f"/{name}.jpg"] = [reply(200, body, *headers)]


def gallery_rows(origin, numbers, **more):
    """Serves `picture(n)` for each, and returns a manifest's rows."""
    columns = {"label": lambda n: ["cat", "owl"][n % 2], "uid": "{:032x}".format} | more
    for number in numbers:
        serve(origin, number, picture(number))
    return [
        {"url": f"{origin.url}/{n}.jpg", "caption": f"picture {n}"}
        | {name: cell(n) for name, cell in columns.items()}
        for n in numbers
    ]


def annotate(out, **options):
    result = flowdc.annotate(out, **{"quiet": True, "processes": 1} | options)
    assert result.finished, result.problems
    return result


def export(dataset, out, **options):
    return flowdc.export(dataset, out, **{"quiet": True, "processes": 1} | options)


def rebuild(recipe, out, **options):
    return flowdc.download(recipe, out, **OPTIONS | {"ignore_robots_txt": False} | options)


def column(out, name):
    """By row, without nulls."""
    ledger = flowdc.read_ledger(out, [name]).dropna()
    return dict(zip(ledger["row"], ledger[name], strict=True))


def stored_rows(out):
    return sorted(column(out, "sha256"))


def tars(out):
    return {
        path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path(out).glob("*.tar")
    }
