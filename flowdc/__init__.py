"""Turn a manifest of URLs into training-ready tar shards.

The names here and in `flowdc.loaders` are the public API. Each is imported on first use.
"""

from typing import TYPE_CHECKING

from flowdc.errors import DatasetError, FlowdcError, InputError
from flowdc.lazy import lazy_exports
from flowdc.version import VERSION as __version__

if TYPE_CHECKING:
    from flowdc.api import download, read_ledger, status, verify
    from flowdc.manager.status import DatasetStatus
    from flowdc.manager.verify import Verification

__all__ = [
    "DatasetError",
    "DatasetStatus",
    "FlowdcError",
    "InputError",
    "Verification",
    "__version__",
    "download",
    "read_ledger",
    "status",
    "verify",
]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "flowdc.api"))
