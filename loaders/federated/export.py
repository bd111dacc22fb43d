"""From a dataset to one folder for each client, and one for the server."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNote, ExportNotes, settled, takedown_state
from flowdc.format.records import encode_indented
from flowdc.lazy import require_extra
from flowdc.loaders.federated import custom_loader, discovery
from flowdc.loaders.federated.options import SplitOptions, make_options, options_in_effect
from flowdc.loaders.federated.overview import Federation, Holding, draw_labels
from flowdc.loaders.federated.plan import CLIENT_PREFIX, SERVER, Assignment, SplitPlan, make_plan
from flowdc.loaders.federated.schemes import MIN_SAMPLES
from flowdc.loaders.federated.writers import (
    DecodedSample,
    pixel_options,
    standalone_loader,
    tensor_bytes,
    write_shards,
    write_tensors,
)
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.gaps import DamagedSampleError
from flowdc.loaders.streams.io_buffer import IOBuffer
from flowdc.resources import usable_cores, usable_memory
from flowdc.storage.locks import LockBusy, holding_lock
from flowdc.text import format_bytes

LOADER_FILE = "flowdc_loader.py"

_DATASET_ID = re.compile(r"\w[\w .+-]{0,59}")
_SAMPLES_PER_JOB = 16


def federate(
    dataset: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Federation:
    """Split a dataset as `flowdc federate` does; `options` are its flags.

    `progress` is told how many samples are done, and how many there are.
    """
    require_extra("federated", "matplotlib")
    settings = make_options(options)
    name = settings.dataset_id
    if name is None:
        name = Path(dataset).expanduser().resolve().name
    if not _DATASET_ID.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a dataset's folder. Give --dataset-id up to 60 letters, "
            "digits, dashes or underscores."
        )
    root = Path(output).expanduser().absolute()
    _earlier_split(root, name, settings.overwrite)
    source = ShardDataset(dataset, verify=True)
    if settings.where:
        source = source.filter(settings.where)
    plan = make_plan(source, settings)
    _check_memory(plan, settings)
    root.mkdir(parents=True, exist_ok=True)
    if source.info:  # so that a takedown in the dataset names these copies of its samples
        folders = f"{settled(root)}/*/{name}"
        stored = Dataset(dataset)
        note = ExportNote(
            settled(dataset), folders, is_federated=True, followed=takedown_state(stored)
        )
        ExportNotes.of(stored).add(note)
    # Flotilla fails on a half-written folder, so all are made aside and then moved into place.
    draft, lock = root / f".{name}.draft", root / f".{name}.lock"
    try:
        with holding_lock(lock, patience=0):
            try:
                shutil.rmtree(draft, ignore_errors=True)
                federation = _Export(source, settings, name, plan, progress).write(draft, root)
                _move_in(draft, root, _earlier_split(root, name, settings.overwrite))
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                lock.unlink(missing_ok=True)
    except LockBusy:
        raise InputError(f"Another run is writing {name} to {root}. Wait for it.") from None
    return federation


class _Export:
    def __init__(
        self,
        source: ShardDataset,
        options: SplitOptions,
        name: str,
        plan: SplitPlan,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._source, self._options, self._name, self._plan = source, options, name, plan
        self._pixels = pixel_options(options)
        self._progress = progress or (lambda done, total: None)
        self._done, self._total = 0, sum(len(share.indices) for share in plan.shares)

    def write(self, draft: Path, root: Path) -> Federation:
        holdings = [self._write_share(share, draft) for share in self._plan.shares]
        lost = Counter(undecodable=self._total - sum(holding.size for holding in holdings))
        federation = Federation(
            dataset_id=self._name,
            classes=self._source.classes,
            clients=holdings[:-1],
            server=holdings[-1],
            left_out=dict(self._plan.left_out + lost),
            picture=root / f"{self._name}-labels.png",
        )
        draw_labels(federation, draft / federation.picture.name)
        record = {"version": discovery.VERSION, "options": options_in_effect(self._options)}
        record |= federation.as_json()
        (draft / f"{self._name}-split.json").write_bytes(encode_indented(record))
        if self._options.format == "shards":
            (draft / LOADER_FILE).write_text(standalone_loader(), "utf-8")
        return federation

    def _write_share(self, share: Assignment, draft: Path) -> Holding:
        folder = draft / share.name / self._name
        folder.mkdir(parents=True)
        is_server, options = share.name == SERVER, self._options
        stem = "val_data" if is_server else "train_data"
        if self._options.format == "tensors":
            data = folder / f"{stem}.pth"
            labels = write_tensors(data, self._decoded(share), len(share.indices), options)
        else:
            data = folder / f"{stem}.json"
            labels = write_shards(data, self._decoded(share), options, is_server)
        if len(labels) < (1 if is_server else MIN_SAMPLES):
            raise DatasetError(
                f"Only {len(labels)} of {share.name}'s {len(share.indices)} samples can be "
                "decoded, too few for Flotilla. Check the dataset with `flowdc verify`, or use "
                "fewer clients or another --seed."
            )
        holding = Holding(share.name, dict(sorted(Counter(labels).items())), share.values)
        config = folder / (discovery.SERVER_CONFIG if is_server else discovery.CLIENT_CONFIG)
        config.write_text(yaml.safe_dump(self._config(holding, data), sort_keys=False))
        return holding

    def _config(self, holding: Holding, data: Path) -> dict[str, Any]:
        size = holding.size
        return {
            "dataset_details": {
                "data_filename": data.name,
                "dataset_id": self._name,
                "dataset_tags": ["IMAGE"],
                "suitable_models": ["CNN"],
                discovery.VERSION_KEY: discovery.VERSION,
            },
            "metadata": {
                "label_distribution": {str(label): n / size for label, n in holding.counts.items()},
                "num_items": size,
                "num_classes": len(self._source.classes),
                "image_size": self._options.image_size,
                **self._pixels,
            },
        }

    def _decoded(self, share: Assignment) -> Iterator[DecodedSample]:
        def load(start: int) -> list[DecodedSample | None]:
            job = slice(start, start + _SAMPLES_PER_JOB)
            return list(map(self._decode, share.indices[job].tolist(), share.labels[job].tolist()))

        # Pillow decodes outside the interpreter's lock, so threads use every core.
        buffer = IOBuffer(load, prefetch=min(usable_cores(), 16))
        for samples in buffer.map(range(0, len(share.indices), _SAMPLES_PER_JOB)):
            yield from filter(None, samples)
            self._done += len(samples)
            self._progress(self._done, self._total)

    def _decode(self, index: int, label: int) -> DecodedSample | None:
        assert self._source.info
        try:
            sample = self._source[index]
            content = sample[self._source.info.item_suffix]
            pixels = custom_loader.image_pixels(content, self._options.image_size, **self._pixels)
        except (DamagedSampleError, ValueError):
            return None
        return DecodedSample(sample["__key__"], content, pixels, label)


def _check_memory(plan: SplitPlan, options: SplitOptions) -> None:
    largest = max(plan.shares, key=lambda share: len(share.indices))
    needed = tensor_bytes(len(largest.indices), options)
    memory = usable_memory()
    if options.format == "tensors" and needed > memory:
        raise InputError(
            f"The tensors of {largest.name} take {format_bytes(needed)}, and this process may use "
            f"{format_bytes(memory)} of memory. Use --format shards, or a smaller --image-size."
        )


def _earlier_split(root: Path, name: str, overwrite: bool) -> list[Path]:
    """The folders that this split replaces. It replaces none that hold someone else's data."""
    homes = [*sorted(root.glob(f"{CLIENT_PREFIX}*")), root / SERVER]
    folders = [home / name for home in homes if (home / name).exists()]
    for folder in folders:
        configs = folder.glob(f"*{discovery.SERVER_CONFIG}")
        if not any(discovery.VERSION_KEY.encode() in path.read_bytes() for path in configs):
            raise InputError(
                f"{folder} was not written by FLOW-DC. Move it, or give another --dataset-id."
            )
        if not overwrite:
            raise InputError(
                f"{folder} exists. Pass --overwrite to replace it, or give another --dataset-id."
            )
    return folders


def _move_in(draft: Path, root: Path, earlier: list[Path]) -> None:
    fresh = sorted(draft.iterdir())
    for number, folder in enumerate(earlier):
        folder.rename(draft / f"earlier-{number}")
        if not any(folder.parent.iterdir()):
            folder.parent.rmdir()
    for entry in fresh:
        for path in entry.iterdir() if entry.is_dir() else [entry]:
            target = root / path.relative_to(draft)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
