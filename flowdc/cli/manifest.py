"""flowdc manifest: build a manifest from a folder or a bucket, or from iNaturalist or GBIF."""

import argparse
import datetime
import math
import shlex
from pathlib import Path

from flowdc.manager.builders.licenses import LICENSES
from flowdc.manager.builders.selection import SIZES, Box, Selection
from flowdc.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(dest="source", required=True, metavar="SOURCE")

    files = sources.add_parser(
        "files", help="the files in a folder or a bucket, labelled by folder", allow_abbrev=False
    )
    files.add_argument("path", metavar="PATH", help="a folder, or s3://BUCKET/PREFIX")
    _add_output(files)
    files.add_argument("--requester-pays", action="store_true", help="agree to pay for the listing")

    inaturalist = sources.add_parser(
        "inaturalist", help="iNaturalist Open Data", allow_abbrev=False
    )
    inaturalist.add_argument(
        "path",
        metavar="PATH",
        help="the monthly bundle, or the folder with photos, observations, taxa and observers",
    )
    _add_shared(inaturalist)
    inaturalist.add_argument(
        "--quality-grade",
        action="append",
        default=[],
        type=lambda grade: grade.lower().replace("-", "_"),
        choices=("research", "needs_id", "casual"),
        help="keep only this grade; may be repeated",
    )
    inaturalist.add_argument(
        "--size",
        choices=SIZES,
        default="medium",
        help="75, 100, 240, 500, 1,024 or 2,048 pixels on the long side (default: %(default)s)",
    )

    gbif = sources.add_parser(
        "gbif", help="a Darwin Core Archive, from GBIF or from its publisher", allow_abbrev=False
    )
    gbif.add_argument("path", metavar="ARCHIVE", help="the zip file, or the folder it unpacks to")
    _add_shared(gbif)
    gbif.add_argument(
        "--media",
        choices=("image", "audio", "video", "any"),
        default="image",
        help="the media to keep (default: %(default)s)",
    )
    gbif.add_argument(
        "--size",
        choices=SIZES,
        help="the size of iNaturalist's photos, taken from its open-data bucket where the "
        "licence allows it (default: the archive's URLs)",
    )


def run(args: argparse.Namespace) -> int:
    output = Path(args.output).expanduser()
    flags = (_list_files if args.source == "files" else _select_photos)(args, output)
    print(f"Next: flowdc download {printable(shlex.join([str(output), '-o', 'OUT', *flags]))}")
    return 0


def _list_files(args: argparse.Namespace, output: Path) -> list[str]:
    """Returns the flags that the download needs."""
    from flowdc.manager.builders.files import build_files

    listed = build_files(args.path, output, requester_pays=args.requester_pays)
    print(f"Wrote {printable(output)}. Rows: {listed.rows:,}. Classes: {len(listed.labels):,}.")
    for notice, files in listed.notices.items():
        print(f"{notice}: {files:,}.")
    return ["--allow-source", args.path, *["--requester-pays"] * args.requester_pays]


def _select_photos(args: argparse.Namespace, output: Path) -> list[str]:
    from flowdc.manager.builders.gbif import build_gbif
    from flowdc.manager.builders.inaturalist import build_inaturalist
    from flowdc.manager.builders.writing import license_counts

    selection = Selection(
        taxa=args.taxon,
        rank=args.rank,
        licenses=args.license,
        since=args.since,
        until=args.until,
        box=Box(*args.bbox) if args.bbox else None,
        where=args.where,
        min_per_class=args.min_per_class,
        max_per_class=args.max_per_class,
        seed=args.seed,
    )
    path = Path(args.path).expanduser()
    if args.source == "gbif":
        built = build_gbif(
            path, output, selection, media=args.media, size=args.size, memory=args.memory
        )
    else:
        built = build_inaturalist(
            path, output, selection, size=args.size, grades=args.quality_grade, memory=args.memory
        )
    print(f"Wrote {printable(output)}. Rows: {built.rows:,}. Classes: {built.classes:,}.")
    print(f"Licences: {license_counts(built.licenses)}.")
    if built.conflicts:
        print(
            f"Photos with conflicting labels: {built.conflicts:,}. Each belongs to several "
            "observations, and has a row for each."
        )
    if built.unlabelled:
        print(
            f"Rows with no {args.rank}, and so no label: {built.unlabelled:,}. "
            "--min-per-class 1 drops them."
        )
    for notice in built.notices:
        print(notice)
    return []


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the parquet file to write"
    )


def _add_shared(parser: argparse.ArgumentParser) -> None:
    _add_output(parser)
    add = parser.add_argument
    add(
        "--taxon",
        action="append",
        default=[],
        metavar="NAME",
        help="keep only this clade, by scientific name; may be repeated",
    )
    add(
        "--rank",
        type=str.lower,
        default=Selection.rank,
        help="the rank whose name is the label (default: %(default)s)",
    )
    add(
        "--license",
        action="append",
        default=[],
        type=str.upper,
        choices=LICENSES,
        metavar="CODE",
        help=f"keep only this licence; may be repeated: {', '.join(LICENSES)}",
    )
    add("--since", type=_date, metavar="DATE", help="the first day of observation, as 2020-01-31")
    add("--until", type=_date, metavar="DATE", help="the last day of observation")
    add(
        "--bbox",
        nargs=4,
        type=float,
        metavar=("WEST", "SOUTH", "EAST", "NORTH"),
        help="keep only what was observed in this box, in degrees",
    )
    add("--where", metavar="SQL", help="keep only rows for which this DuckDB condition holds")
    add("--min-per-class", type=int, metavar="N", help="drop smaller classes and unlabelled rows")
    add("--max-per-class", type=int, metavar="N", help="keep a random sample of larger classes")
    add("--seed", type=int, default=Selection.seed, metavar="N", help="the seed of that sample")
    add(
        "--memory",
        type=_gigabytes,
        metavar="GB",
        help="DuckDB's limit (default: 80%% of usable RAM)",
    )


def _date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2020-01-31") from None


def _gigabytes(text: str) -> int:
    try:
        if 0 < (count := float(text.lower().removesuffix("gb"))) < math.inf:
            return math.ceil(count * 1e9)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of gigabytes, such as 4")
