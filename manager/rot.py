"""What has become of a recipe's items at their hosts, as a download of it has found."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.dataset import Dataset, by_partition
from flowdc.format.ledger import RECIPE_DIGEST
from flowdc.format.outcomes import Reason

SAME, REENCODED, CHANGED = "same", "reencoded", "changed"
GONE, OPTED_OUT, UNKNOWN = "gone", "opted_out", "unknown"

_WORDS = {
    SAME: "the same",
    REENCODED: "re-encoded",
    CHANGED: "changed",
    GONE: "gone",
    OPTED_OUT: "opted out",
    UNKNOWN: "unknown",
}
_REASONS = {
    CHANGED: (Reason.HASH_MISMATCH, Reason.TRUNCATED, Reason.UNDECODABLE),
    GONE: (
        *(Reason.NOT_FOUND, Reason.FORBIDDEN, Reason.BAD_REDIRECT, Reason.UNKNOWN_HOST),
        *(Reason.EMPTY_BODY, Reason.ERROR_PAGE, Reason.PLACEHOLDER, Reason.WRONG_KIND),
    ),
    OPTED_OUT: (Reason.ROBOTS_TXT, Reason.ROBOTS_TAG),
    SAME: (Reason.OK,),
}
_VERDICTS = {reason.value: verdict for verdict, reasons in _REASONS.items() for reason in reasons}
_COLUMNS = ["reason", "error_message", "sha256", "original_sha256", RECIPE_DIGEST]
_FOUND = "(?P<digest>[0-9a-f]{64})$"  # in the message of a mismatch


def verdicts(copy: Dataset) -> Iterator[pa.Table]:
    """The `row` and `verdict` of each row with an outcome, a partition at a time."""
    partitions = by_partition(copy.summaries()).values()
    mismatched = (s for s in partitions if any(Reason.HASH_MISMATCH in own.failures for own in s))
    stand_ins = _stand_ins(copy.merged_ledger(shards, _COLUMNS) for shards in mismatched)
    for shards in partitions:
        lines = copy.merged_ledger(shards, _COLUMNS)
        places = pc.index_in(lines["reason"], pa.array(_VERDICTS))
        found = pa.array(_VERDICTS.values()).take(places).fill_null(UNKNOWN)
        sent = pc.coalesce(lines["original_sha256"], lines["sha256"])
        found = pc.if_else(
            pc.not_equal(sent, lines[RECIPE_DIGEST]).fill_null(False), REENCODED, found
        )
        if len(stand_ins):
            found = pc.if_else(np.isin(_marks(_other_bytes(lines)), stand_ins), GONE, found)
        yield pa.table({"row": lines["row"], "verdict": found})


def count_verdicts(copy: Dataset) -> dict[str, int]:
    counts = Counter(dict.fromkeys(_WORDS, 0))
    for table in verdicts(copy):
        counts.update(
            {n["values"]: n["counts"] for n in table["verdict"].value_counts().to_pylist()}
        )
    return dict(counts)


def in_words(counts: Mapping[str, int]) -> str:
    shown = (verdict for verdict in _WORDS if verdict != UNKNOWN or counts.get(verdict))
    return ", ".join(f"{counts.get(verdict, 0):,} {_WORDS[verdict]}" for verdict in shown)


def _stand_ins(ledgers: Iterator[pa.Table]) -> np.ndarray:
    """Bytes that have come in the place of two different items are a host's "not available"."""
    pairs = [np.empty((0, 2), np.uint64)]
    for lines in ledgers:
        lines = lines.filter(_other_bytes(lines).is_valid())
        pairs.append(np.stack([_marks(_other_bytes(lines)), _marks(lines[RECIPE_DIGEST])], axis=1))
    marks, counts = np.unique(np.unique(np.vstack(pairs), axis=0)[:, 0], return_counts=True)
    return np.asarray(marks[counts > 1])


def _other_bytes(lines: pa.Table) -> pa.ChunkedArray:
    is_mismatch = pc.equal(lines["reason"], Reason.HASH_MISMATCH.value)
    messages = pc.if_else(is_mismatch, lines["error_message"], None)
    return pc.struct_field(pc.extract_regex(messages, _FOUND), "digest")


def _marks(digests: pa.ChunkedArray) -> np.ndarray:
    return np.array(
        [int(text.strip()[:16], 16) if text else 0 for text in digests.to_pylist()], np.uint64
    )
