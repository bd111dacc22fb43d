"""Imports that wait until they are needed."""

import atexit
import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from flowdc.errors import MissingExtraError
from flowdc.resources import limit_thread_pools


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that fetches each name in `homes` from the module that defines it."""

    def fetch(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return fetch


def require_extra(extra: str, *packages: str) -> None:
    """Say how to install `extra` if any of its `packages` is missing."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(
            f"This needs {' and '.join(missing)}. "
            f'In the FLOW-DC checkout, run: pip install ".[{extra}]"'
        )


def trim_startup() -> None:
    """For our own download processes, never a user's: skip costly set-up that they do not need."""
    limit_thread_pools()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would spin up a pool
    gc.set_threshold(20_000, 10, 10)  # imports and requests make many objects, but few cycles
    atexit.register(gc.freeze)  # or exiting would walk every object of every module, repeatedly
    if "pyarrow" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())


def allow_pandas() -> None:
    """Before a user's code runs in such a process."""
    sys.meta_path[:] = [f for f in sys.meta_path if not isinstance(f, _WithoutPandas)]


class _WithoutPandas:
    """pyarrow imports pandas wherever it can, which takes longer than many a partition."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is kept out of this process", name=name)
