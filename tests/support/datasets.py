"""Real datasets, written by the worker's own shard code without a network."""

import hashlib
import io
import shutil
import tarfile
import time
from pathlib import Path

import pyarrow as pa
from PIL import Image

from flowdc.format import ledger, names
from flowdc.format.info import SPLIT_RULES, Columns, DatasetInfo, ManifestInfo
from flowdc.format.outcomes import Reason
from flowdc.format.summary import encode_summary, numbered
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.settings import ImageOptions
from flowdc.worker.http.content import identify
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import History, Item, ShardWriter


def make_dataset(
    folder,
    items,
    labels=None,
    captions=None,
    columns=None,
    kind="image",
    layout="webdataset",
    chunk_size=10,
):
    """An item of None is a dead link. `columns` maps further columns' names to their values."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    count = len(items)
    classes = sorted({label for label in labels or [] if label is not None})
    numbers = {label: number for number, label in enumerate(classes)}
    table = pa.table(
        {
            "row": range(count),
            "url": [f"http://127.0.0.1/{row}" for row in range(count)],
            "host": ["127.0.0.1"] * count,
            "class_id": [numbers.get(label, -1) for label in labels or [None] * count],
        },
        ledger.ROW_FIELDS,
    )
    extras = dict(columns or {})
    if captions:
        extras["caption"] = pa.array(captions, pa.string())
    if labels:
        texts = pa.array([None if label is None else str(label) for label in labels], pa.string())
        extras |= {"label": labels, ledger.LABEL_HINT: texts, ledger.FOLDER_HINT: texts}
    for name, values in extras.items():
        table = table.append_column(name, pa.array(values))
    starts = range(0, count, chunk_size)
    info = DatasetInfo(
        flowdc_version="0",
        created_at="2026-01-01T00:00:00+00:00",
        kind=kind,
        layout=layout,
        columns=Columns("url", "label" if labels else None, "caption" if captions else None),
        manifests=[ManifestInfo("test", hashlib.sha256(repr(items).encode()).hexdigest(), count)],
        settings={},
        plan_digest="",
        partition_rows=[min(chunk_size, count - start) for start in starts],
        classes=[str(label) for label in classes],
        split_rules=SPLIT_RULES,
    )
    (folder / names.INFO_FILE).write_bytes(info.to_json())
    for number, start in enumerate(starts):
        _write_shard(folder, info, number, table.slice(start, chunk_size), items[start:])
    return folder


def _write_shard(folder, info, number, table, items):
    work = WorkFolder(folder / "work")
    provenance = Provenance(number, 0, "test", time.time())
    writer = ShardWriter(work, provenance, Partition(table, info.columns), info.kind, info.layout)
    for position in reversed(range(len(table))):  # downloads end in any order
        if (body := items[position]) is None:
            writer.add_failure(position, Reason.NOT_FOUND, "HTTP 404", History(1, 404))
        else:
            item = Item(body, identify(body or b"\0", "any", "/"), hashlib.sha256(body).hexdigest())
            writer.add_success(position, item, History(1, 200))
    writer.flush()
    writer.close()
    stem = names.shard_stem(number, len(info.partition_rows))
    summary = numbered(seal(work, table, ImageOptions(), {}), stem)
    if summary.tar:
        work.tar.rename(folder / summary.tar)
    work.ledger.rename(folder / names.ledger_name(stem))
    (folder / names.summary_name(stem)).write_bytes(encode_summary(summary))
    shutil.rmtree(work.path)


def image_bytes(colour=(200, 80, 40), size=(16, 12), format="JPEG"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()


def tar_members(folder):
    """Every member of every tar, by name, read by `tarfile`. No name may occur twice."""
    members = {}
    for path in Path(folder).glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                assert member.name not in members, f"{member.name} is stored twice"
                members[member.name] = tar.extractfile(member).read()
    return members
