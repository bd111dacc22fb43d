"""`flowdc verify`, and its --repair."""

import os

from flowdc.format.dataset import Dataset, settled_rows
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.verification import Verification, verify_shards
from flowdc.manager.dataset.writer import output_folder, repair_shards, writing
from flowdc.manager.planning.rebuilding import rebuild_lost_partitions
from flowdc.settings import Settings


def verify_dataset(location: str | os.PathLike[str], *, repair: bool = False) -> Verification:
    if not repair:
        return verify_shards(Dataset(location), restores=False)[0]
    folder = output_folder(location)
    settings = stored_settings(Dataset(folder).info, Settings(quiet=True))
    found, only_damaged = repair_shards(folder)
    dataset = Dataset(folder)
    if any(map(dataset.awaits_rewrite, dataset.summaries())):
        from flowdc.manager.run import run_stages

        # Rewrites save the whole items of a damaged tar, and finish a change that was killed.
        with writing(folder, settings) as writer:
            writer.only_damaged |= only_damaged
            if rebuild_lost_partitions(writer, draft := writer.draft()):
                writer.commit(draft.finish())
                run_stages(writer, "local", downloads=False)
        dataset = Dataset(folder)
    summaries = dataset.summaries()
    tally = dataset.tally(summaries)
    found.samples, found.strays = tally[Reason.OK], []
    unsettled = dataset.info.rows - settled_rows(tally)
    found.unsettled_rows = unsettled + dataset.awaited_replacements(summaries)
    return found
