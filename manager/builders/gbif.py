"""A manifest from a GBIF download: a Darwin Core Archive, zipped or unpacked."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.builders.database import (
    Database,
    identifier,
    literals,
    scratch_database,
)
from flowdc.manager.builders.selection import RANKS, Selection
from flowdc.manager.builders.writing import Built, write_manifest

_MEDIA_TYPES = {"image": "StillImage", "audio": "Sound", "video": "MovingImage"}
_MULTIMEDIA = ["type", "format", "references", "creator", "license", "rightsHolder"]
_OCCURRENCE_KEPT = [*RANKS, "scientificName", "basisOfRecord", "countryCode", "datasetKey"]
_OCCURRENCE = [*_OCCURRENCE_KEPT, "eventDate", "decimalLatitude", "decimalLongitude", "license"]


def build_gbif(
    archive: Path, output: Path, selection: Selection, *, media: str, memory: int | None = None
) -> Built:
    if selection.rank not in RANKS:
        raise InputError(
            f'GBIF has no rank "{selection.rank}". Give --rank one of: {", ".join(RANKS)}.'
        )
    with scratch_database(output, memory) as database:
        multimedia = _find_file(archive, "multimedia.txt", database.folder)
        database.add_tsv("multimedia", multimedia, ["gbifID", "identifier"], _MULTIMEDIA)
        occurrence = _find_file(archive, "occurrence.txt", database.folder)
        database.add_tsv("occurrence", occurrence, ["gbifID", selection.rank], _OCCURRENCE)
        columns = _join(database, selection, media)
        return write_manifest(database, selection, output, columns=columns, order="gbifID, url")


def _find_file(archive: Path, name: str, scratch: Path) -> Path:
    """DuckDB cannot read inside a zip file, so a member is copied out, compressed again."""
    if (archive / name).is_file():
        return (archive / name).absolute()
    try:
        if not archive.is_dir():
            with zipfile.ZipFile(archive) as members:
                found = [path for path in members.namelist() if PurePosixPath(path).name == name]
                if found:
                    copy = scratch / f"{name}.zst"
                    with (
                        members.open(min(found, key=len)) as source,
                        pa.output_stream(copy) as sink,
                    ):
                        shutil.copyfileobj(source, sink, 1 << 20)
                    return copy
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{archive} is not a whole zip file ({error}). Download it again, or give the folder "
            "that it unpacks to."
        ) from None
    raise InputError(
        f'{archive} has no {name}. On gbif.org, download as "Darwin Core Archive": '
        'the "Simple" format has no media.'
    )


def _join(database: Database, selection: Selection, media: str) -> str:
    """Make the view `items`, with every column of the occurrences. Returns those to keep."""
    fields = {
        "url": "nullif(trim(m.identifier), '')",
        "label": f"o.{identifier(selection.rank)}",
        "gbifID": "m.gbifID::BIGINT",
        "license": "m.license",
        "attribution": "coalesce(m.rightsHolder, m.creator)",
        "creator": "m.creator",
        "media_type": "m.type",
        "format": "m.format",
        "references": 'm."references"',
        "record_license": "o.license",
        "observed_on": "try_cast(o.eventDate[:10] AS DATE)",
        "latitude": "try_cast(o.decimalLatitude AS DOUBLE)",
        "longitude": "try_cast(o.decimalLongitude AS DOUBLE)",
    } | {name: f"o.{identifier(name)}" for name in _OCCURRENCE_KEPT}
    kept = ", ".join(map(identifier, fields))
    taken = {name.lower() for name in fields}
    for name, *_ in database.run("DESCRIBE occurrence"):
        if name.lower() not in taken:
            fields[name] = f"o.{identifier(name)}"

    conditions = ["true"]
    if media in _MEDIA_TYPES:  # some publishers give only the format
        by_type = f"m.type ILIKE '%{_MEDIA_TYPES[media]}'"
        conditions.append(f"coalesce({by_type}, m.format ILIKE '{media}/%')")
    if selection.taxa:
        wanted = literals(taxon.strip().lower() for taxon in selection.taxa)
        tests = (f"lower(o.{identifier(rank)}) IN ({wanted})" for rank in RANKS)
        conditions.append(f"({' OR '.join(tests)})")
    database.run(f"""
        CREATE VIEW items AS
        SELECT {", ".join(f"{value} AS {identifier(name)}" for name, value in fields.items())}
        FROM multimedia AS m LEFT JOIN occurrence AS o ON m.gbifID = o.gbifID
        WHERE {" AND ".join(conditions)}
    """)
    return kept
