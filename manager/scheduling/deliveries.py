"""Room for the shards that tasks send, and the files that evicted tasks hand over."""

import os
import tempfile
from pathlib import Path

from flowdc.files import is_disk_full
from flowdc.protocol.messages import Sealed, ShardPart
from flowdc.protocol.work_folder import WorkFolder

_LEDGER_ROOM = 1_000_000


def require_room(work: Path, sealed: Sealed | None) -> None:
    """Raises the disk's own error unless a task's output fits, quotas included.

    TaskVine would run a task whose output it cannot store again and again, and say nothing.
    """
    size = _LEDGER_ROOM + (sealed.bytes_to_send if sealed else 0)
    with tempfile.TemporaryFile(dir=work, buffering=0) as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except (AttributeError, OSError) as error:  # not every system can allocate
            if is_disk_full(error):
                raise


def store_part(work: Path, task: str, part: ShardPart, content: bytes) -> None:
    """Append it in an ordinary work folder, which is salvaged even if the manager dies first."""
    folder = WorkFolder(work / f"{task}.handed-over")
    folder.path.mkdir(exist_ok=True)
    with getattr(folder, part.file).open("ab") as file:
        file.write(content)
