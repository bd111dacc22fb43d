"""A user's function: loading it, and turning what it returns or raises into something to store."""

import functools
import inspect
import linecache
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flowdc.format.added_columns import objection_to
from flowdc.lazy import allow_pandas
from flowdc.protocol.annotations import AnnotationOrder
from flowdc.text import printable

Function = Callable[[list[Any]], Any]

_EXPECTED = 'Return a dict of columns, each with a value for every sample, as in {"score": [...]}.'


class WrongFunction(Exception):
    """It cannot be used, whatever the samples."""


def load_function(order: AnnotationOrder) -> Function:
    allow_pandas()
    os.environ["OMP_NUM_THREADS"] = str(order.threads)  # or each process would take every core
    sys.path += [path for path in order.import_paths if path not in sys.path]
    try:
        return _loaded(order.code, order.file, order.name)
    except WrongFunction:
        raise
    except BaseException as error:
        advice = (
            " Workers on other machines get their packages from --worker-env: pass a poncho "
            "environment that has them, or `installed`."
        ) * isinstance(error, ImportError)
        raise WrongFunction(
            f"{order.heading.origin} cannot be loaded: {explain(error, order)}.{advice}"
        ) from error


@functools.cache
def _loaded(code: bytes, file: str, name: str) -> Function:
    """Once in each process, as a class may load a model."""
    found: Any = getattr(_module(code, file), name, None) if name else pickle.loads(code)
    if inspect.isclass(found):
        found = found()
    function: Function = found
    if not callable(function):
        raise WrongFunction(
            f'{file} has no "{name}" that can be called. Name a function, or a class with __call__.'
        )
    return function


def _module(code: bytes, file: str) -> types.ModuleType:
    """A worker on another machine has the text, and no such file."""
    stem = Path(file).stem
    module = types.ModuleType(f"_{stem}" if stem in sys.modules else stem)
    module.__file__, sys.modules[module.__name__] = file, module
    linecache.cache[file] = (len(code), None, code.decode(errors="replace").splitlines(True), file)
    exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    return module


def explain(error: BaseException, order: AnnotationOrder) -> str:
    """The exception, and the last line of the user's that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    said = f"{type(error).__name__}: {str(error)[:500]}"
    for frame in [frame for frame in frames if frame.filename == order.file][-1:]:
        said += f", at {Path(order.file).name}, line {frame.lineno}: {frame.line}"
    return printable(said)


def as_columns(result: Any, count: int, order: AnnotationOrder) -> dict[str, pa.Array]:
    """Raises WrongFunction unless `result` has columns for `count` samples."""
    origin, columns = order.heading.origin, {}
    if not (hasattr(result, "keys") and len(result.keys())):
        raise WrongFunction(f"{origin} returned {type(result).__name__}. {_EXPECTED}")
    for name in result.keys():  # noqa: SIM118
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise WrongFunction(f"{origin} named a column {name!r}. {_EXPECTED}")
        if objection := order.code and objection_to(name, order.taken):
            raise WrongFunction(f'{origin} returned the column "{name}". {objection}')
        try:
            columns[name] = _as_array(result[name])
        except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
            raise WrongFunction(
                f'The column "{name}" of {origin} cannot be stored ({str(error)[:200]}). '
                "Give it a list of numbers, of texts or of vectors, or an array or a tensor."
            ) from None
        if len(columns[name]) != count:
            raise WrongFunction(
                f'{origin} returned {len(columns[name]):,} values of "{name}" for {count:,} '
                f"samples. {_EXPECTED}"
            )
    return columns


def _as_array(values: Any) -> pa.Array:
    """NaN becomes null, which meets no condition."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values := _plain(values), str | bytes | dict | set):
        raise TypeError(f"it is one {type(values).__name__}")
    if not isinstance(values, np.ndarray) or values.dtype == object:
        return pa.array(list(map(_cell, values)), from_pandas=True)
    array = pa.array(values.ravel(), from_pandas=values.ndim == 1)
    for width in values.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, width, dtype=np.int32), array)
    return array


def _cell(value: Any) -> Any:
    if isinstance(value := _plain(value), np.ndarray) and value.ndim != 1:
        return value.tolist() if value.ndim else value[()]
    return value


def _plain(value: Any) -> Any:
    """Tensors and the like as numpy's arrays, of at least 32 bits if they are floats."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        return value.astype(np.float32) if value.dtype == np.float16 else value
    return value
