"""Reading a task's journal, of which a crash or a power cut may have left only a part."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.json

from flowdc.format.integrity import Damage, check_tar
from flowdc.format.ledger import SIDECAR_SUFFIXES, outcome_fields
from flowdc.format.names import sample_key
from flowdc.format.outcomes import Reason
from flowdc.format.records import decode_record
from flowdc.format.tar import BLOCK
from flowdc.protocol.work_folder import Provenance, WorkFolder

_MAX_LINE = 4 << 20


def read_provenance(folder: WorkFolder) -> Provenance | None:
    try:
        with folder.journal.open("rb") as journal:
            line = journal.readline(_MAX_LINE)
        return decode_record(line, Provenance) if line.endswith(b"\n") else None
    except (FileNotFoundError, ValueError):
        return None


def read_entries(folder: WorkFolder, fields: pa.Schema) -> pa.Table:
    """The rows' `fields`, their `position`, `end` in the tar and `findings`, by position."""
    stored = [f.with_type(pa.int64()) if pa.types.is_timestamp(f.type) else f for f in fields]
    findings = ("findings", pa.list_(pa.list_(pa.string())))
    schema = pa.schema([("position", pa.int64()), ("end", pa.int64()), findings, *stored])
    entries = pa.json.read_json(
        str(folder.journal),
        pa.json.ReadOptions(use_threads=False, block_size=_MAX_LINE),
        pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )
    return entries.slice(1).sort_by("position")


def trim_to_whole_rows(folder: WorkFolder, rows: Sequence[int]) -> None:
    """Cut the journal of a task that died back to the rows whose line and bytes are sound.

    `rows` are those of its partition.
    """
    samples, starts, seen = [], [], set()
    with folder.journal.open("r+b") as journal:
        length = len(journal.readline())
        while line := journal.readline(_MAX_LINE):
            if (entry := _sound_entry(line, rows)) is None or entry["position"] in seen:
                break
            seen.add(entry["position"])
            if entry["reason"] == Reason.OK:
                samples.append(entry)
                starts.append(length)
            length += len(line)
        try:
            with folder.tar.open("rb") as tar:
                check_tar(tar, samples, None)
        except FileNotFoundError:
            length = min([length, *starts])
        except Damage as damage:
            length = min([length, *starts[damage.intact :]])
        journal.truncate(length)


def _python_type(kind: pa.DataType) -> Any:
    if kind in (pa.string(), pa.bool_()):
        return str if kind == pa.string() else bool
    return Annotated[int, msgspec.Meta(ge=0, le=2 ** (kind.bit_width - 1) - 1)]


_Entry = msgspec.defstruct(
    "_Entry",
    [(field.name, _python_type(field.type) | None, None) for field in outcome_fields()]
    + [(name, _python_type(pa.int64()) | None, None) for name in ("position", "end")]
    + [("findings", list[tuple[str, str]] | None, None)],
    forbid_unknown_fields=True,  # here, an unknown name is a damaged one
)


def _sound_entry(line: bytes, rows: Sequence[int]) -> dict[str, Any] | None:
    try:
        entry = msgspec.structs.asdict(decode_record(line, _Entry))
        reason = Reason.named(entry["reason"] or "")
        is_sound = (
            line.endswith(b"\n")
            and entry["key"] == sample_key(rows[entry["position"]])
            and (entry["status"], entry["retryable"]) == (reason.status, reason.retryable)
            and entry["fetched_at"] is not None
            and entry["end"] == (_end_of(entry) if reason == Reason.OK else None)
        )
    except (ValueError, IndexError, TypeError):
        return None
    return entry if is_sound else None


def _end_of(sample: dict[str, Any]) -> int:
    members = [("item_offset", "size"), *((f"{s}_offset", f"{s}_size") for s in SIDECAR_SUFFIXES)]
    end: int = max(sample[offset] + sample[size] for offset, size in members if sample[offset])
    return end + -end % BLOCK
