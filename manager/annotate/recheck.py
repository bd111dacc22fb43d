"""`flowdc recheck`: asking the hosts again for what is stored.

It is a download of the dataset's own recipe, into a private folder, that keeps no item. So it has a
download's manners, retries and audit, and goes on after a kill.
"""

import dataclasses
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.added_columns import IMAGES, RECHECK, item_marks
from flowdc.format.dataset import Dataset
from flowdc.format.digests import json_digest
from flowdc.format.info import Columns
from flowdc.format.ledger import RECIPE_DIGEST, VALIDATOR_COLUMN
from flowdc.manager import rot
from flowdc.manager.annotate.session import Outcome, adding_columns, own_column_name
from flowdc.manager.computing import Pictures, hiring
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.writer import Writer, output_folder
from flowdc.manager.download import run_download
from flowdc.manager.estimate.sampling import Interval, project
from flowdc.manager.export.source import Source
from flowdc.manager.manifests.recipes import Recipe
from flowdc.manager.recipe import write_recipe
from flowdc.manager.run import OnProgress
from flowdc.manager.steering import with_recorded_requests
from flowdc.settings.curating import RecheckSettings
from flowdc.settings.loading import command_settings, task_settings
from flowdc.text import counted, printable

_VERDICTS = [None, rot.SAME, rot.REENCODED, rot.CHANGED, rot.GONE, rot.OPTED_OUT, rot.UNKNOWN]
_ROTTEN = (rot.CHANGED, rot.GONE, rot.OPTED_OUT)
_PHASH = "flowdc_phash"


@dataclass(kw_only=True)
class Recheck(Outcome):
    """The result of `flowdc.recheck`."""

    column: str = RECHECK
    samples: int = 0  # that the asked ones were drawn from
    counts: dict[str, int] = field(default_factory=dict)  # of the asked ones, by verdict

    @property
    def rotten(self) -> Interval:
        """How many of all `samples` are changed, gone or opted out, with 95% confidence."""
        known = {verdict: n for verdict, n in self.counts.items() if verdict != rot.UNKNOWN}
        values = np.repeat([verdict in _ROTTEN for verdict in known], list(known.values()))
        return project(values.tolist(), self.counts[rot.UNKNOWN], self.samples, ceiling=1)

    def __str__(self) -> str:
        asked = sum(self.counts.values())
        lines = [f"Asked for {counted(asked, 'sample')}: {rot.in_words(self.counts)}."]
        if self.counts[rot.UNKNOWN] < asked < self.samples:
            share, low, high = (count / self.samples for count in self.rotten)
            lines.append(
                f"About {share:.1%} of all {self.samples:,} are changed, gone or opted out "
                f"({low:.1%} to {high:.1%}, with 95% confidence)."
            )
        lines.append(f'The column "{self.column}" has the answers.')
        if self.counts.get(rot.OPTED_OUT):
            lines.append(
                f"To honour the opt-outs: flowdc remove OUT --where \"{self.column} = 'opted_out'\""
            )
        return "\n".join(map(printable, [*lines, *self.notes, *self.problems]))


def recheck(
    output: str | os.PathLike[str],
    config: str | os.PathLike[str] | None,
    flags: Mapping[str, Any],
    on_progress: OnProgress | None = None,
) -> Recheck:
    folder, result = output_folder(output), Recheck()
    options = command_settings(RecheckSettings, "recheck", config, flags)
    Source(folder).condition(options.where)
    with adding_columns(folder, task_settings(options), result) as writer:
        if writer.dataset.awaits_audit:
            raise InputError(f"The download of {folder} is unfinished. Run it again first.")
        asker = _Asker(writer, options, on_progress, result)
        asked, result.samples = _chosen(asker.source, options)
        found = asker.ask(asked, "first")
        # Decoding every picture would cost more than asking again for the few that differ.
        if (doubtful := asker.without_hash(found == _VERDICTS.index(rot.CHANGED))).any():
            found[doubtful] = _VERDICTS.index(rot.UNKNOWN)
            if result.finished:
                found[doubtful] = asker.ask(doubtful, "second", hashes_first=True)[doubtful]
        result.column = _record(writer, asker.source, found)
        counts = Counter(dict(zip(_VERDICTS, np.bincount(found).tolist(), strict=False)))
        result.counts = {verdict: counts[verdict] for verdict in _VERDICTS if verdict}
        if result.finished:
            shutil.rmtree(asker.folder.parent)
        else:
            result.problems.append("The same command goes on from here.")
    return result


class _Asker:
    """Its arrays have a place for each sample, by its number in `source`."""

    def __init__(
        self,
        writer: Writer,
        options: RecheckSettings,
        on_progress: OnProgress | None,
        result: Recheck,
    ) -> None:
        self._writer, self._options, self._on_progress = writer, options, on_progress
        self._result, self.source = result, Source(writer.folder)
        self._settings = with_recorded_requests(writer.folder, options)
        self._pictures, self._numbers = Pictures(self.source.dataset), self.source.numbers_by_stem()
        stored = [shard.ledger_sha256 for shard in self.source.shards]
        call = json_digest([stored, options.sample, options.seed, options.where])[:16]
        self.folder = writer.state.path / "recheck" / call
        for other in set(self.folder.parent.glob("*")) - {self.folder}:
            shutil.rmtree(other)

    def without_hash(self, samples: Mask) -> Mask:
        lacking = np.zeros(len(samples), np.bool_)
        for shard in self.source.shards if self.source.info.kind == "image" else ():
            if samples[own := self._numbers[shard.stem]].any():
                lacking[own] = samples[own] & np.asarray(
                    self._pictures.of(shard)["phash"].is_null()
                )
        return lacking

    def ask(self, samples: Mask, name: str, *, hashes_first: bool = False) -> np.ndarray:
        """Each sample's place in `_VERDICTS`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (manifest := self.folder / f"{name}.parquet").exists():
            if hashes_first:
                with hiring(self._options, self._writer.state.path, self._on_progress) as workforce:
                    self._pictures.complete(
                        self.folder, workforce, lambda shard, _: samples[self._numbers[shard.stem]]
                    )
            recipe = dataclasses.replace(
                Recipe.of(self.source.info),
                layout="imagefolder",  # which writes nothing beside an item
                columns=Columns("url"),
                classes=[],
                added_columns={_PHASH: IMAGES},
            )
            write_recipe(manifest, recipe, self._rows(samples, recipe), self.folder)
        answers, engine = self.folder / name, self._options.engine
        status = run_download(
            manifest, answers, self._settings, engine, self._on_progress, is_recheck=True
        )
        self._result.problems += status.problems
        return self._verdicts(Dataset(answers), samples)

    def _rows(self, samples: Mask, recipe: Recipe) -> Iterator[pa.Table]:
        boxes = list(filter(None, (step.get("bbox_col") for step in recipe.image_options)))
        columns = ["url", "final_url", "original_sha256", "http_validator", *boxes]
        for shard in self.source.shards:
            lines = self._pictures.of(shard, columns).filter(samples[self._numbers[shard.stem]])
            urls = self._writer.urls_to_request(shard.partition, lines)
            # After a redirect it is another URL's, and a stand-in there could seem unchanged.
            validators = pc.if_else(lines["final_url"].is_null(), lines["http_validator"], None)
            yield pa.table(
                {
                    "row": lines["row"],
                    "url": pc.coalesce(urls, lines["url"]),
                    RECIPE_DIGEST: pc.coalesce(lines["original_sha256"], lines["sha256"]),
                    _PHASH: lines["phash"],
                    VALIDATOR_COLUMN: validators,
                    **{name: lines[name] for name in boxes},
                }
            )

    def _verdicts(self, answers: Dataset, samples: Mask) -> np.ndarray:
        rows, codes = [np.empty(0, np.int64)], [np.empty(0, np.int8)]
        for table in rot.verdicts(answers):
            rows.append(np.array(table["row"]))
            codes.append(np.array(pc.index_in(table["verdict"], pa.array(_VERDICTS)), np.int8))
        order = np.argsort(keys := np.concatenate(rows))
        keys = np.append(keys[order], -1)
        known = np.append(np.concatenate(codes)[order], 0)
        found = np.zeros(len(samples), np.int8)
        for shard, lines in self.source.ledgers(["row"]):
            places, own = keys[:-1].searchsorted(lines["row"]), self._numbers[shard.stem]
            is_known = keys[places] == np.asarray(lines["row"])
            found[own] = (
                np.where(is_known, known[places], _VERDICTS.index(rot.UNKNOWN)) * samples[own]
            )
        return found


def _chosen(source: Source, options: RecheckSettings) -> tuple[Mask, int]:
    """The samples to ask for, and how many they were drawn from."""
    chosen = np.ones(source.samples, np.bool_)
    if condition := source.condition(options.where):
        ledgers = source.ledgers(["row", *condition.columns])
        chosen = np.concatenate([condition.matching(lines) for _, lines in ledgers])
    if not (count := int(chosen.sum())):
        raise InputError("No sample meets --where. Widen the condition.")
    if options.sample and options.sample < count:
        drawn = np.random.default_rng(options.seed).choice(count, options.sample, replace=False)
        chosen[chosen] = np.isin(np.arange(count), drawn)
    return chosen, count


def _record(writer: Writer, source: Source, found: np.ndarray) -> str:
    """A sample that was not asked for keeps its earlier answer."""
    name, numbers = own_column_name(writer, RECHECK, RECHECK), source.numbers_by_stem()
    column = next((column for column in writer.info.column_files if column.name == name), None)
    column = column or writer.columns.new(name, pa.string(), RECHECK, is_computed=True)
    for shard, lines in source.ledgers(["row", "sha256"]):
        values = pa.array(_VERDICTS).take(found[numbers[shard.stem]])
        table = pa.table([lines["row"], item_marks(lines), values], column.file_schema.names)
        writer.columns.add(
            column, shard.partition, table.filter(values.is_valid()), overwrites=True
        )
    writer.columns.finish([column])
    return name
