"""The vine_worker that runs this task, as /proc shows it. Without /proc, it is our parent."""

import contextlib
import os
import struct
from ipaddress import ip_address
from pathlib import Path

_ESTABLISHED = "01"


class VineWorker:
    def __init__(self) -> None:
        self.pid = pid = os.getppid()
        with contextlib.suppress(OSError):
            # Shells and an environment's launcher may stand between the worker and us.
            while not (stat := _stat(pid))[0].endswith("(vine_worker"):
                pid = int(stat[2].split()[1])
            self.pid = pid

    def is_alive(self) -> bool:
        try:
            return not _stat(self.pid)[2].startswith("Z")
        except OSError:
            return self.pid == os.getppid()

    def manager_address(self) -> str | None:
        """The address by which the worker reached the manager, which may have many."""
        files = set()
        for descriptor in Path(f"/proc/{self.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                files.add(os.readlink(descriptor))
        for table in Path("/proc/self/net").glob("tcp*"):
            for fields in map(str.split, table.read_text().splitlines()[1:]):
                if fields[3] == _ESTABLISHED and f"socket:[{fields[9]}]" in files:
                    words = bytes.fromhex(fields[2].partition(":")[0])
                    packed = (struct.pack("=I", *word) for word in struct.iter_unpack(">I", words))
                    return str(ip_address(b"".join(packed)))
        return None


def _stat(pid: int) -> tuple[str, str, str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
