"""Which of a manifest's rows --where, --limit and --sample take."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.conditions import Condition
from flowdc.format.info import Choice
from flowdc.format.secrets import LOGIN
from flowdc.manager.planning.revisions.digests import digests_of
from flowdc.manager.scratch_database import ScratchDatabase

_ROW_BITS = 36  # the low bits of a sample's rank, which make it unique


def choose_rows(
    database: ScratchDatabase,
    partitions: Callable[[], Iterator[pa.Table]],
    choices: Sequence[Choice],
    seed: int,
    *,
    url_column: str = "url",
    accepted: Collection[Choice] = (),
) -> None:
    """Make two tables of positions in the manifest.

    `chosen` has those that the last of `choices` takes. `kept` has those that meet the condition of
    an earlier one: they stay if the dataset has them. `accepted` are the choices that have been
    made of this manifest before.
    """
    database.run("CREATE TABLE chosen (row BIGINT); CREATE TABLE kept (row BIGINT)")

    def meeting(choice: Choice) -> Iterator[pa.Table]:
        if choice.where is None:
            return partitions()
        condition = Condition(
            choice.where,
            next(partitions()).schema,
            lambda columns: partitions(),
            url_column=url_column,
            was_accepted=choice in accepted,
        )
        return (rows.filter(condition.matching(rows)) for rows in partitions())

    for earlier in choices[:-1]:
        for rows in meeting(earlier):
            database.run("INSERT INTO kept FROM given", given=rows.select(["row"]))
    for last in choices[-1:]:
        # Each row that meets the condition gets a rank, and those with the lowest are taken.
        for rows in meeting(last):
            database.append("ranks", _ranks(rows, seed if last.sample else None))
        lowest = f"ORDER BY rank LIMIT {count}" if (count := last.limit or last.sample) else ""
        database.run(f"INSERT INTO chosen SELECT rank % {2**_ROW_BITS} FROM ranks {lowest}")


def _ranks(rows: pa.Table, seed: int | None) -> pa.Table:
    ranks = rows["row"].to_numpy().astype(np.uint64)
    if seed is not None:  # by the URL, so that an update keeps most of the sample
        urls = pc.replace_substring_regex(rows["url"], LOGIN, r"\1")
        chance = digests_of(urls, seed % 2**64).to_numpy()
        ranks |= chance << np.uint64(_ROW_BITS)
    return pa.table({"rank": ranks})
