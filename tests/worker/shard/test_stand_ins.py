import time
from hashlib import sha256

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from flowdc.format.info import Columns
from flowdc.format.integrity import check_tar
from flowdc.format.outcomes import Reason
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.settings import ImageOptions
from flowdc.worker.shard.journal import trim_to_whole_rows
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import History, Item, ShardWriter

FATES = ["item", "item", "failure", "stand-in", "twin"]


def body_of(row, fate):
    return b"twin" if fate == "twin" else b"%d," % row * (1 + row**6)


@given(st.permutations(range(10)), st.lists(st.sampled_from(FATES), min_size=9, max_size=9))
def test_first_copies_leave_a_sound_shard_also_if_sealing_is_cut_off(
    tmp_path_factory, order, fates
):
    folder, fates = WorkFolder(tmp_path_factory.mktemp("work")), ["failure", *fates]
    table = pa.table(
        {"row": range(10), "url": ["u"] * 10, "host": ["h"] * 10, "class_id": [0] * 10}
    )
    partition, provenance = Partition(table, Columns("url")), Provenance(0, 0, "w", time.time())
    writer = ShardWriter(folder, provenance, partition, "image", "webdataset")
    for row in order:
        body = body_of(row, fates[row])
        digest = sha256(body).hexdigest()
        history = History(findings=None if fates[row] == "item" else [("stand_ins", digest)])
        if fates[row] == "failure":
            writer.add_failure(row, Reason.NOT_FOUND, "", history)
        else:
            writer.add_success(row, Item(body, "image/jpeg", digest), history)
    writer.flush()
    writer.close()

    def sealed_rows():
        summary, ledger = seal(folder, table, ImageOptions(), {}), pq.read_table(folder.ledger)
        if summary and summary.successes:
            samples = ledger.filter(ledger["size"].is_valid()).sort_by("item_offset").to_pylist()
            with folder.tar.open("rb") as tar:
                check_tar(tar, samples, summary.tar_size)
        return summary, set(ledger["row"].to_pylist())

    leaving = {"stand-in", "twin"} if fates.count("twin") == 1 else {"stand-in"}
    summary, rows = sealed_rows()
    assert rows == {row for row, fate in enumerate(fates) if fate not in leaving}
    assert len(summary.hosts["h"]["stand_ins"]) == 10 - fates.count("item")
    trim_to_whole_rows(folder, range(10))  # as if the summary had not been written
    assert sealed_rows()[1] <= rows
