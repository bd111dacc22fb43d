"""Getting a shard off a worker: to the destination, or after an eviction to the manager.

A worker that leaves deletes its tasks' folders and their Python environment. Only what is open or
imported by then can still be used.
"""

import contextlib
import dataclasses
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from flowdc.errors import FlowdcError
from flowdc.files import write_atomically
from flowdc.format.names import tar_name
from flowdc.format.summary import Summary, encode_summary
from flowdc.protocol.messages import ShardFile
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings import Settings
from flowdc.storage import is_s3, open_destination
from flowdc.storage.s3_client import s3_client
from flowdc.worker.shard.journal import trim_to_whole_rows
from flowdc.worker.shard.partition import read_partition
from flowdc.worker.shard.sealing import seal

log = logging.getLogger(__name__)


def upload(folder: WorkFolder, summary: Summary, settings: Settings) -> None:
    """A tar that cannot be uploaded stays in the folder."""
    write_atomically(folder.summary, encode_summary(summary))
    try:
        open_destination(settings).put(folder.tar, tar_name(summary.stem))
    except FlowdcError as error:
        log.warning("The upload failed, so the tar goes to the manager: %s", error)
    else:
        folder.uploaded_mark.write_text(summary.stem)
        folder.tar.unlink()


class Rescue:
    """Holds open what it takes to save a shard once its folder is gone."""

    def __init__(
        self, folder: WorkFolder, partition: Path, settings: Settings, closing: contextlib.ExitStack
    ) -> None:
        self.settings = dataclasses.replace(settings, upload_retries=0)  # there is no time
        self._closing = closing
        self._journal, self._tar, self._partition = map(
            self._open, (folder.journal, folder.tar, partition)
        )

    def prepare_upload(self) -> None:
        """Blocks. boto3 reads its own files only when it first needs them."""
        if is_s3(self.settings.upload) and not self.settings.upload_command:
            import boto3.s3.transfer  # noqa: F401
            import certifi

            if sys.platform == "linux":
                held = os.open(certifi.where(), os.O_RDONLY)
                os.environ.setdefault("REQUESTS_CA_BUNDLE", f"/proc/{os.getpid()}/fd/{held}")
            with contextlib.suppress(FlowdcError):  # the upload will say so
                s3_client()

    def open_shard(self) -> Mapping[ShardFile, BinaryIO]:
        self._journal.seek(0)
        self._tar.seek(0)
        return {"journal": self._journal, "tar": self._tar}

    def seal_copy(self, folder: WorkFolder, hosts: dict[str, dict[str, Any]]) -> Summary | None:
        """Blocks. Upload tools need a tar with a name, so it is copied into `folder`."""
        partition = folder.path / "partition.parquet"
        sources = self._journal, self._tar, self._partition
        for source, path in zip(sources, (folder.journal, folder.tar, partition), strict=True):
            with path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
        table = read_partition(partition)
        trim_to_whole_rows(folder, table["row"].to_pylist())  # sealing may have begun
        return seal(folder, table, self.settings, hosts)

    def uploaded_shard(self, folder: WorkFolder) -> Mapping[ShardFile, BinaryIO]:
        """The summary comes last, as it makes the shard count."""
        return {
            "ledger": self._open(folder.ledger),
            "uploaded_mark": self._open(folder.uploaded_mark),
            "summary": self._open(folder.summary),
        }

    def _open(self, path: Path) -> BinaryIO:
        return self._closing.enter_context(path.open("rb"))
