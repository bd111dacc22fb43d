"""Turn a manifest of URLs into training-ready tar shards.

docs/python.md says what is public. Each name is imported on first use.
"""

from typing import TYPE_CHECKING

from flowdc.errors import DatasetError, FlowdcError, InputError, MissingExtraError, StorageError
from flowdc.lazy import lazy_exports
from flowdc.version import VERSION as __version__

if TYPE_CHECKING:
    from flowdc.api import (
        Plan,
        control,
        download,
        estimate,
        export,
        lay_out_for_hub,
        plan,
        read_ledger,
        report,
        resume,
        status,
        verify,
        write_ledger,
    )
    from flowdc.manager.dataset.change import Changes
    from flowdc.manager.dataset.verification import Verification
    from flowdc.manager.estimate.sampling import Estimate
    from flowdc.manager.export.record import Export
    from flowdc.manager.monitor.progress import HostStatus, Progress, WorkerStatus
    from flowdc.manager.removal import Removal, Rule, lift, remove, takedowns
    from flowdc.manager.status import DatasetStatus
    from flowdc.options import Options

__all__ = [
    "Changes",
    "DatasetError",
    "DatasetStatus",
    "Estimate",
    "Export",
    "FlowdcError",
    "HostStatus",
    "InputError",
    "MissingExtraError",
    "Options",
    "Plan",
    "Progress",
    "Removal",
    "Rule",
    "StorageError",
    "Verification",
    "WorkerStatus",
    "__version__",
    "control",
    "download",
    "estimate",
    "export",
    "lay_out_for_hub",
    "lift",
    "plan",
    "read_ledger",
    "remove",
    "report",
    "resume",
    "status",
    "takedowns",
    "verify",
    "write_ledger",
]
_HOMES = dict.fromkeys(__all__, "flowdc.api")
_HOMES |= dict.fromkeys(
    ["Removal", "Rule", "lift", "remove", "takedowns"], "flowdc.manager.removal"
)
_HOMES |= {"Changes": "flowdc.manager.dataset.change", "Export": "flowdc.manager.export.record"}
__getattr__ = lazy_exports(__name__, _HOMES)
