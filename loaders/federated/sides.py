"""A client's data and the server's: found at the start, and loaded when first asked for."""

import copy
import importlib.util
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from torch.utils.data import DataLoader

from flowdc.errors import InputError
from flowdc.loaders.federated.discovery import discover, read_yaml, required
from flowdc.loaders.federated.loading import (
    Loaders,
    get_train_test_dataset_loaders,
    get_validation_loader,
)

_HOOK_CLASS = "CustomDataLoader"

# The hook's class, or the Python file or model folder that defines it.
CustomLoader = type[Any] | str | os.PathLike[str]


class _Side:
    _CONFIG_KEY: ClassVar[str]

    def __init__(self, folder: str | os.PathLike[str], *, trusted: bool = False) -> None:
        self.folder, self._trusted = Path(folder), trusted
        (self.details, self.paths), self.broken = discover(folder)
        self._request: object = None
        self._loaded: Any = None

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trusted: bool = False) -> Self:
        """Read a Flotilla config. As there, a relative folder starts at the working directory."""
        path = Path(path).expanduser()
        return cls(required(read_yaml(path), cls._CONFIG_KEY, str, path), trusted=trusted)

    def _load(
        self,
        default: Callable[..., Any],
        dataset_id: str,
        batch_size: int,
        custom: CustomLoader | None,
        args: Any,
    ) -> Any:
        if dataset_id not in self.paths:
            why = self.broken.get(dataset_id, f"It has: {', '.join(self.paths) or 'none'}.")
            raise InputError(f"{self.folder} has no usable dataset {dataset_id!r}. {why}")
        if (dataset_id, batch_size, custom, args) != self._request:
            self._request = self._loaded = None  # so that two datasets are never in memory at once
            request = dataset_id, batch_size, custom, copy.deepcopy(args)
            path = self.paths[dataset_id]
            if custom is None:
                self._loaded = default(batch_size, path, trusted=self._trusted)
            else:
                self._loaded = _hook_class(custom)().get_train_test_dataset_loaders(
                    batch_size=batch_size, dataset_path=path, args=args
                )
            self._request = request
        return self._loaded


class ClientData(_Side):
    """The datasets in a client's folder. It keeps the loaders of the last request."""

    _CONFIG_KEY = "dataset_config.datasets_dir_path"

    def loaders(
        self,
        dataset_id: str,
        batch_size: int = 16,
        *,
        custom_loader: CustomLoader | None = None,
        args: Any = None,
    ) -> Loaders:
        """The loaders to train and to test on, for a benchmark, a training round or validation."""
        load = get_train_test_dataset_loaders
        train, test = self._load(load, dataset_id, batch_size, custom_loader, args)
        return train, test


class ServerData(_Side):
    """The datasets in the server's folder. It keeps the loader of the last request."""

    _CONFIG_KEY = "validation_data_dir_path"

    def loader(
        self,
        dataset_id: str,
        batch_size: int = 16,
        *,
        custom_loader: CustomLoader | None = None,
        args: Any = None,
    ) -> DataLoader[Any]:
        """The validation loader. Of a custom loader's two, Flotilla's server takes the second."""
        loaded = self._load(get_validation_loader, dataset_id, batch_size, custom_loader, args)
        loader: DataLoader[Any] = loaded if custom_loader is None else loaded[1]
        return loader


def _hook_class(source: CustomLoader) -> Any:
    if isinstance(source, type):
        return source
    path = Path(source).expanduser().absolute()
    for file in sorted(path.glob("*.py")) if path.is_dir() else filter(Path.is_file, [path]):
        if _HOOK_CLASS.encode() in file.read_bytes() and (
            found := getattr(_import_file(file), _HOOK_CLASS, None)
        ):
            return found
    raise InputError(f"{path} defines no {_HOOK_CLASS}. Give the file or model folder that does.")


def _import_file(file: Path) -> object:
    """Models tend to use the same file names, so each import gets a module name of its own."""
    spec = importlib.util.spec_from_file_location(f"flowdc_hook_{uuid.uuid4().hex}", file)
    if not spec or not spec.loader:
        return None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # as Flotilla does, for the model's other files
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(file.parent))
    return module
