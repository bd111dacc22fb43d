"""What earlier releases stored, read as today's format. The files themselves do not change.

JSON records need nothing here: a field that was added later has a default in its dataclass.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.ledger import ADDED_FIELDS, clear_of, planned_columns
from flowdc.format.secrets import without_secrets


def upgraded_ledger(file: pq.ParquetFile, columns: Sequence[str] | None) -> pa.Table:
    """An added column that it lacks is null. A manifest's column of that name gets `manifest_`.

    Its URLs lose the secrets that earlier releases left in them.
    """
    stored = file.schema_arrow.names
    planned = planned_columns(stored)
    names = [*clear_of(ADDED_FIELDS.names, planned), *stored[len(planned) :]]
    stored_as = dict(zip(names, stored, strict=True))
    wanted = list(dict.fromkeys(columns or [*names, *ADDED_FIELDS.names]))
    table = file.read([stored_as[name] for name in wanted if name in stored_as], use_threads=False)
    found = {name: table[stored_as[name]] for name in wanted if name in stored_as}
    for field in ADDED_FIELDS:
        found.setdefault(field.name, pa.nulls(file.metadata.num_rows, field.type))
    return without_secrets(pa.table({name: found[name] for name in wanted if name in found}))
