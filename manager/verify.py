"""Checking a dataset: each tar against its ledger, and each row against the ledgers."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.integrity import MEMBER_COLUMNS, Damage, check_tar
from flowdc.format.names import ledger_name, stem_of
from flowdc.format.outcomes import Status
from flowdc.format.summary import Summary, read_summary
from flowdc.manager.output import locked
from flowdc.manager.shelf import set_aside, stray_stems
from flowdc.s3 import is_s3
from flowdc.store import open_store

_SHARDS_AT_ONCE = 4
_NO_OUTCOME, _DEFERRED, _FAILED, _STORED = range(4)


@dataclass(kw_only=True)
class Verification:
    shards: int
    rows: int
    samples: int = 0  # in the shards that are sound
    unsettled_rows: int = 0  # without a final outcome in a sound shard
    damaged: dict[str, str] = field(default_factory=dict)  # what is wrong, by the shard's stem
    strays: list[str] = field(default_factory=list)  # files of shards that have no summary
    unread_tars: int = 0  # at a destination that cannot be read back

    @property
    def ok(self) -> bool:
        return not (self.damaged or self.unsettled_rows)


def verify_dataset(location: str | os.PathLike[str], *, repair: bool = False) -> Verification:
    dataset = Dataset(location)
    if not repair:
        return _Verifier(dataset).run()
    if is_s3(location):
        raise InputError("Give --repair the run's output folder. It repairs the destination too.")
    folder = Path(dataset.store.location)
    with locked(folder):
        found = _Verifier(dataset).run()
        for stem in found.damaged:
            if dataset.info.settings.get("upload"):
                from flowdc.manager.publishing import retract

                retract(folder, stem)
            set_aside(folder, stem)
        for stem in stray_stems(folder):
            set_aside(folder, stem)
    return found


class _Verifier:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._stems, self._names = dataset.stems(), dataset.store.sizes()
        self._found = Verification(shards=len(self._stems), rows=dataset.info.rows)
        self._fates = np.full(dataset.info.rows, _NO_OUTCOME, np.uint8)

    def run(self) -> Verification:
        found, sound = self._found, []
        with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
            for stem, result in zip(self._stems, pool.map(self._check, self._stems), strict=True):
                if isinstance(result, Summary):
                    sound.append(result)
                else:
                    found.damaged[stem] = result
        for summary in sorted(sound, key=lambda summary: summary.generation):
            if conflict := self._account(summary):
                found.damaged[summary.stem] = conflict
            else:
                found.samples += summary.successes
        found.unsettled_rows = int(np.count_nonzero(self._fates < _FAILED))
        counted = {None, *self._stems}
        found.strays = sorted(name for name in self._names if stem_of(name) not in counted)
        return found

    def _check(self, stem: str) -> Summary | str:
        store = self._dataset.store
        try:
            summary = read_summary(store, stem, with_hosts=True)
            summary.hosts.clear()
        except DatasetError:
            return "its summary is damaged"
        try:
            if summary.stem != stem:
                return f"its summary is that of shard {summary.stem}"
            if hashlib.sha256(store.read(ledger_name(stem))).hexdigest() != summary.ledger_sha256:
                return "its ledger does not match its summary"
            if summary.tar:
                self._check_tar(summary.tar, summary)
        except FileNotFoundError as error:
            return f"{os.path.basename(error.filename or str(error))} is missing"
        except Damage as damage:
            return f"its tar is {damage}"
        return summary

    def _check_tar(self, name: str, summary: Summary) -> None:
        rows = self._dataset.ledger(summary.stem, MEMBER_COLUMNS).to_pylist()
        samples = [row for row in rows if row["item_offset"] is not None]
        samples.sort(key=lambda sample: sample["item_offset"])
        with self._open_tar(name) as tar:
            if tar is None:
                self._found.unread_tars += 1
            else:
                check_tar(tar, samples, summary.tar_size)

    @contextlib.contextmanager
    def _open_tar(self, name: str) -> Iterator[BinaryIO | None]:
        upload = self._dataset.info.settings.get("upload")
        is_here = name in self._names or not upload or is_s3(self._dataset.store.location)
        if is_here or is_s3(upload):
            store = self._dataset.store if is_here else open_store(str(upload))
            with contextlib.closing(store.open(name)) as tar:
                yield tar
            return
        from flowdc.settings.upload import UploadOptions
        from flowdc.worker.upload import RemoteFolder, open_destination

        remote = None
        with contextlib.suppress(InputError):  # written through the user's own command
            remote = open_destination(UploadOptions(upload=upload))
        if not isinstance(remote, RemoteFolder):
            yield None
        elif name not in remote.listing(name):
            raise FileNotFoundError(name)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                remote.get(name, Path(scratch, name))
                with Path(scratch, name).open("rb") as tar:
                    yield tar

    def _account(self, summary: Summary) -> str | None:
        ledger = self._dataset.ledger(summary.stem, ["row", "status"])
        rows, statuses = ledger["row"].to_numpy(), np.asarray(ledger["status"])
        if len(np.unique(rows)) != len(rows) or rows.max() >= len(self._fates):
            return "its ledger repeats a row, or has one that the manifest lacks"
        if (self._fates[rows] == _STORED).any():
            return "it has rows that another shard has already stored"
        fates = np.where(statuses == Status.DEFERRED.value, _DEFERRED, _FAILED)
        self._fates[rows] = np.where(statuses == Status.SUCCESS.value, _STORED, fates)
        return None
