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
        annotate,
        control,
        download,
        estimate,
        export,
        lay_out_for_hub,
        plan,
        read_ledger,
        recheck,
        recipe,
        report,
        resume,
        status,
        verify,
        write_ledger,
    )
    from flowdc.manager.annotate.recheck import Recheck
    from flowdc.manager.annotate.run import Annotation
    from flowdc.manager.dataset.change import Changes
    from flowdc.manager.dataset.verification import Verification
    from flowdc.manager.estimate.sampling import Estimate
    from flowdc.manager.export.record import Export
    from flowdc.manager.monitor.progress import HostStatus, Progress, WorkerStatus
    from flowdc.manager.recipe import WrittenRecipe
    from flowdc.manager.removal import Removal, Rule, lift, remove, takedowns
    from flowdc.manager.status import DatasetStatus
    from flowdc.options import Options

__all__ = [
    "Annotation",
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
    "Recheck",
    "Removal",
    "Rule",
    "StorageError",
    "Verification",
    "WorkerStatus",
    "WrittenRecipe",
    "__version__",
    "annotate",
    "control",
    "download",
    "estimate",
    "export",
    "lay_out_for_hub",
    "lift",
    "plan",
    "read_ledger",
    "recheck",
    "recipe",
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
_HOMES |= {
    "Annotation": "flowdc.manager.annotate.run",
    "Changes": "flowdc.manager.dataset.change",
    "Export": "flowdc.manager.export.record",
    "Recheck": "flowdc.manager.annotate.recheck",
    "WrittenRecipe": "flowdc.manager.recipe",
}
__getattr__ = lazy_exports(__name__, _HOMES)
