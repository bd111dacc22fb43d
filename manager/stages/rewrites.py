"""Bringing the shards of a changed partition in line with its plan, without losing an item.

A stored item whose row now names another is *outdated*. Its replacement is fetched first, into a
shard of its own, and the rewrite drops the old item only if that shard has the new one. Otherwise
the sample stays in its earlier form, with the URL and the values that are true of its item.

An item that the audit has *withdrawn* leaves too: it is a stand-in, or its row has a better one.
"""

import contextlib
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import DatasetError
from flowdc.format.dataset import is_stored
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import (
    DUPLICATE_HINT,
    NO_CLASS,
    VOID_HINT,
    planned_columns,
    without_hints,
)
from flowdc.format.names import tar_name
from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.sameness import Mask, differing_cells, item_columns, names_another_item
from flowdc.manager.dataset.soundness import Depth, Place, examine
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.classes import numbers_in
from flowdc.manager.planning.rebuilding import ClassHints, with_column
from flowdc.manager.stages.copies import PendingCopies, with_hints, with_takedowns
from flowdc.manager.stages.pending import PendingFetches, PendingPartition
from flowdc.protocol.copies import CopyOrder, copy_hints, with_order
from flowdc.storage import is_s3

_TASK_DISK_SHARE = 0.7  # of --task-disk, which a tar may take up and still have room to grow
_WITHDRAWN_FILE = "withdrawn"  # in the plan's folder


class PendingReplacements(PendingFetches):
    """The rows to fetch before their outdated items can go."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        stale = {shard.partition for shard in _stale_shards(writer) if shard.successes}
        for index in sorted(stale):
            host = writer.plan.partitions[index].main_host
            part = PendingPartition(index, host, 0, writer.shards.next_generation(index))
            if count := int(np.count_nonzero(self._is_left(part))):
                part.rows_left = count
                self.rows += count
                self._add(part)

    def _is_left(self, part: PendingPartition) -> Mask:
        writer = self._writer
        planned = writer.rows(part.index)
        outdated, answered = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for shard, lines, is_void in _judged_ledgers(writer, part.index, planned):
            rows, has_item = lines["row"].to_numpy(), is_stored(lines)
            if writer.dataset.awaits_rewrite(shard):
                outdated.append(rows[has_item & is_void])
            is_of_this_run = shard.generation >= part.first_generation
            stands = [
                is_of_this_run or self._refetching.lets_replacement_fail(r)
                for r in lines["reason"].to_pylist()
            ]
            answered.append(rows[~is_void & np.array(stands, np.bool_)])
        is_left = np.isin(
            planned["row"], np.setdiff1d(np.concatenate(outdated), np.concatenate(answered))
        )
        return is_left & ~writer.takedowns.has_rows(planned["row"])


def pending_rewrites(writer: Writer) -> PendingCopies:
    """A task for each shard whose partition has changed since it was made."""
    pending = PendingCopies(writer)
    if not (stale := _stale_shards(writer)):
        return pending
    for index in {shard.partition for shard in stale} if writer.info.column_files else ():
        rows = writer.rows(index)["row"]  # before the rewrite, whose need outlasts a kill
        writer.columns.keep_only(index, rows.filter(~writer.takedowns.has_rows(rows)))
    writer.columns.delete_unused()
    for shard in stale:
        make = functools.partial(_rewritten, writer, shard)
        pending.add(shard.partition, shard.count, shard.generation, make)
    room = _TASK_DISK_SHARE * writer.settings.task_disk
    pending.suits_cluster = all(
        is_s3(writer.dataset.tars([shard]).location) and shard.tar_size < room
        for shard in stale
        if shard.tar
    )
    return pending


def withdraw(draft: Draft, items: pa.Table) -> None:
    """`items` names each by its `partition`, its `row`, and the digest of its shard's `ledger`."""
    pq.write_table(items, draft.plan_folder / _WITHDRAWN_FILE)
    draft.rewrites.update(items["partition"].to_pylist())


def outdated_rows(writer: Writer, partition: int) -> np.ndarray:
    judged = _judged_ledgers(writer, partition, writer.rows(partition))
    return np.concatenate([lines["row"].to_numpy()[is_void] for _, lines, is_void in judged])


def _is_withdrawn(writer: Writer, shard: Summary, lines: pa.Table) -> Mask:
    if not (path := writer.state.plan / _WITHDRAWN_FILE).exists():
        return np.zeros(len(lines), np.bool_)
    items = pq.read_table(path, filters=pc.field("ledger") == shard.ledger_sha256)
    return np.isin(lines["row"], items["row"])


def _stale_shards(writer: Writer) -> list[Summary]:
    return list(filter(writer.dataset.awaits_rewrite, writer.shards.summaries()))


def _rewritten(writer: Writer, shard: Summary) -> pa.Table:
    """The shard's rows as they are planned now, in the order of its tar.

    Left out are a row that is gone, a failure of another URL, and an item that has been replaced.
    """
    # With wrong offsets, sound items would seem damaged, and go with the old tar.
    if fault := examine(shard.stem, [Place(writer.dataset.store)], Depth.LEDGER).fault:
        raise DatasetError(
            f"Shard {shard.stem} in {writer.folder} is unsound: {fault}. "
            "Run `flowdc verify --repair`, and then this again."
        )
    planned = writer.rows(shard.partition)
    ledger, rows = _beside(writer.dataset.ledger(shard.stem).sort_by("item_offset"), planned)
    is_void, has_item = _is_void(shard, ledger, rows, writer.info), is_stored(ledger)
    is_outranked = has_item & np.isin(ledger["row"], _better_items(writer, shard, planned))
    is_outranked |= _is_withdrawn(writer, shard, ledger)
    is_outdated = has_item & is_void
    if is_outdated.any():
        rows = _in_earlier_form(rows, ledger, is_outdated, writer.info)
    hints = copy_hints(ledger, writer.dataset.tars([shard]).location, tar_name(shard.stem))
    is_removed = writer.takedowns.has_rows(rows["row"])
    stays = ((~is_void | has_item) & ~is_outranked) | is_removed
    rows = with_takedowns(with_hints(rows, hints), is_removed).filter(stays)
    return with_order(rows, CopyOrder("rewrite", [*shard.replaces, shard.stem]))


def _better_items(writer: Writer, shard: Summary, planned: pa.Table) -> np.ndarray:
    """The rows whose item to keep is another shard's: one that is not outdated, or else newer.

    Of two that are not outdated, the newer is one that an unfinished audit has yet to judge.
    """
    if sum(bool(other.successes) for other in writer.shards.of(shard.partition)) < 2:
        return np.empty(0, np.int64)
    best: dict[int, tuple[bool, int, bool]] = {}
    for other, lines, is_void in _judged_ledgers(writer, shard.partition, planned):
        has_item = is_stored(lines) & ~_is_withdrawn(writer, other, lines)
        for row, void in zip(lines["row"].to_numpy()[has_item], is_void[has_item], strict=True):
            rank = (
                not void,
                other.generation if void else -other.generation,
                other.stem != shard.stem,
            )
            best[row] = max(rank, best.get(row, rank))
    return np.array([row for row, (_, _, is_another) in best.items() if is_another], np.int64)


def _judged_ledgers(
    writer: Writer, partition: int, planned: pa.Table
) -> list[tuple[Summary, pa.Table, Mask]]:
    """Each shard's lines of rows that are still planned, and which of those are void."""
    judged = []
    for shard, ledger in writer.shards.ledgers(
        partition, ["row", "reason", *item_columns(writer.info)]
    ):
        lines, rows = _beside(ledger, planned)
        judged.append((shard, lines, _is_void(shard, lines, rows, writer.info)))
    return judged


def _beside(ledger: pa.Table, planned: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The lines whose rows are still planned, and those rows."""
    places = pc.index_in(ledger["row"], planned["row"])
    return ledger.filter(places.is_valid()), planned.take(places.drop_null())


def _is_void(shard: Summary, lines: pa.Table, rows: pa.Table, info: DatasetInfo) -> Mask:
    """Where a line's outcome is not one of its row as that is planned now."""
    reasons = np.asarray(lines["reason"])
    may_differ = differing_cells(lines["url"], rows["url"])
    if DUPLICATE_HINT in rows.column_names:
        has_flipped = (reasons == Reason.DUPLICATE.value) != np.asarray(rows[DUPLICATE_HINT])
        may_differ |= has_flipped & (reasons != Reason.INVALID_URL.value)
    is_void = names_another_item(lines, rows, info) | (may_differ & ~is_stored(lines))
    is_void &= reasons != Reason.TAKEN_DOWN.value  # such a line has no URL to compare
    if VOID_HINT in rows.column_names:  # as after a new signature, or a lifted takedown
        is_void |= ~is_stored(lines) & (shard.revision < np.asarray(rows[VOID_HINT]))
    return is_void


def _in_earlier_form(rows: pa.Table, ledger: pa.Table, which: Mask, info: DatasetInfo) -> pa.Table:
    """`rows` with the ledger's values in those lines, or null where it has none that fits."""
    known = planned_columns(ledger.column_names)
    sources = {name: name for name in known} | {
        name: info.role_among(role, known) for role, name in vars(info.columns).items()
    }
    ledger = ledger.filter(which)
    places = np.where(which, len(rows) + np.cumsum(which) - 1, np.arange(len(rows)))
    for field in without_hints(rows).schema:
        earlier = pa.chunked_array([pa.nulls(len(ledger), field.type)])
        if source := sources.get(field.name):
            with contextlib.suppress(pa.ArrowException):
                cells = ledger[source]
                if cells.type == pa.string() and pa.types.is_integer(field.type):  # "7.0" is 7
                    cells = pc.replace_substring_regex(cells, r"\.0+$", "")
                earlier = cells.cast(field.type)
        both = pa.chunked_array(rows[field.name].chunks + earlier.chunks, field.type)
        rows = with_column(rows, field.name, both.take(places))
    class_ids = pa.repeat(pa.scalar(NO_CLASS, pa.int32()), len(rows))
    if info.columns.label:  # the list of classes may be another one by now
        class_ids = numbers_in(info.classes, rows[info.columns.label].combine_chunks())
    return ClassHints(info).added_to(with_column(rows, "class_id", class_ids))
