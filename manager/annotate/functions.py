"""From what a user names as a function to an order that any worker can follow."""

import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowdc.errors import InputError
from flowdc.protocol.annotations import AnnotationOrder, Heading
from flowdc.text import printable

UserFunction = str | os.PathLike[str] | Callable[..., Any]


def order_for(function: UserFunction) -> AnnotationOrder:
    """Nothing of the user's runs here: this machine may lack its packages, or its GPU."""
    return _of_callable(function) if callable(function) else _of_file(os.fspath(function))


def _of_file(given: str) -> AnnotationOrder:
    file, _, name = given.rpartition(":")
    if not (file and name.isidentifier()):
        raise InputError(f"--function cannot be {given!r}. Write FILE:NAME, as in my.py:Score.")
    path = Path(file).expanduser().absolute()
    try:
        compile(code := path.read_bytes(), file, "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"--function {file}: {error.strerror}. Give a Python file.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}. Correct it.") from None
    heading = Heading(printable(f"{path.name}:{name}"), _digest(code))
    file, folder = printable(path), printable(path.parent)
    return AnnotationOrder(heading, code=code, file=file, name=name, import_paths=[folder])


def _of_callable(function: Callable[..., Any]) -> AnnotationOrder:
    """Its own module goes with it, unless that is an installed package."""
    import cloudpickle

    named = function if hasattr(function, "__qualname__") else type(function)
    file = getattr(module := inspect.getmodule(named), "__file__", None) or ""
    is_installed = file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")))
    if travels := bool(file) and not is_installed:
        cloudpickle.register_pickle_by_value(module)
    try:
        code = cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(
            f"{named.__qualname__} cannot be sent to the workers: {error}. "
            "Give a class that makes what it needs in __init__."
        ) from None
    finally:
        if travels:
            cloudpickle.unregister_pickle_by_value(module)
    body = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)  # type: ignore[operator]
    return AnnotationOrder(
        Heading(named.__qualname__, _digest(code)),
        code=code,
        file=body.co_filename if body else file,
        import_paths=[os.path.abspath(path) for path in sys.path],
    )


def _digest(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()[:16]
