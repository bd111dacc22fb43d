"""What one batch of an audit finds may hold for the rows of batches that were reviewed before."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.manager.scratch_database import scratch_database
from flowdc.manager.stages.suspects import Evidence

# An outcome is a digest, or else a host and a reason. Hashes keep the grouping small.
_REPEATED = """
    SELECT DISTINCT outcome FROM read_parquet($1) WHERE hash(host, outcome) IN (
        SELECT hash(host, outcome) FROM read_parquet($1) WHERE is_item
        GROUP BY ALL HAVING min(hash(url)) <> max(hash(url))
    )
"""
_LATEST_NEWS = """
    SELECT batch, max(step) AS step FROM read_parquet($1) JOIN given USING (outcome) GROUP BY batch
"""
_QUICKLY = {"compression": "zstd", "use_dictionary": ["batch", "host"], "write_statistics": False}


class _Facts(set[Any]):
    """Tells of each new member. Comparing with a copy would take longer at every review."""

    def __init__(self, on_new: Callable[[Any], None]) -> None:
        self._on_new = on_new

    def add(self, fact: Any) -> None:
        if fact not in self:
            super().add(fact)
            self._on_new(fact)

    def update(self, *facts: Iterable[Any]) -> None:
        for fact in itertools.chain(*facts):
            self.add(fact)

    def __ior__(self, facts: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.update(facts)
        return self


class Crosscheck:
    """Keeps each batch's outcomes in a scratch file, as those of a large run do not fit memory."""

    def __init__(self, scratch: Path) -> None:
        self.evidence = Evidence(_Facts(self._note), _Facts(self._note), _Facts(self._note))
        self._scratch = scratch
        self._step = 0  # counts the reviews
        self._reviewed_at: dict[int, int] = {}  # by batch
        self._found_at: dict[str, int] = {}  # by outcome, for those that are evidence
        self._has_compared = False

    def add(self, batch: int, lines: pa.Table) -> None:
        """Call it after each review."""
        self._step += 1
        if batch not in self._reviewed_at:
            failure = pc.binary_join_element_wise(lines["host"], lines["reason"], " ")
            outcomes = {
                "batch": pa.repeat(batch, len(lines)),
                "outcome": pc.coalesce(lines["digest"], failure),
                "is_item": lines["digest"].is_valid(),
            }
            self._scratch.mkdir(exist_ok=True)
            table = pa.table(outcomes | {"host": lines["host"], "url": lines["url"]})
            pq.write_table(table, self._path(batch), **_QUICKLY)
        self._reviewed_at[batch] = self._step

    def outdated_batches(self) -> set[int]:
        """Those with an outcome about which something has been found since their last review."""
        if len(self._reviewed_at) < 2:
            return set()
        files = [str(self._path(batch)) for batch in self._reviewed_at]
        with scratch_database(self._scratch) as database:
            if not self._has_compared:
                self._has_compared = True
                self.evidence.repeated.update(database.run(_REPEATED, files)[0].to_pylist())
                self._step += 1
            outcomes = pa.array(self._found_at.keys(), pa.string())
            found = pa.table({"outcome": outcomes, "step": list(self._found_at.values())})
            news = database.run(_LATEST_NEWS, files, given=found).to_pylist() if found else []
        return {new["batch"] for new in news if new["step"] > self._reviewed_at[new["batch"]]}

    def _note(self, fact: str | tuple[str, str]) -> None:
        self._found_at[fact if isinstance(fact, str) else " ".join(fact)] = self._step + 1

    def _path(self, batch: int) -> Path:
        return self._scratch / f"outcomes-{batch}.parquet"
