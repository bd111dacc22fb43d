"""Opening .pth files without running what they may hold."""

import importlib.util
import pickle
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data

from flowdc.errors import DatasetError

# Only a DataLoader's dataset is wanted. Its other parts load as inert stand-ins.
_DISCARDED = [
    "torch.utils.data.dataloader.DataLoader",
    "torch.utils.data._utils.collate.default_collate",
    "torch.utils.data._utils.collate.default_convert",
    "torch.utils.data.sampler.BatchSampler",
    "torch.utils.data.sampler.RandomSampler",
    "torch.utils.data.sampler.SequentialSampler",
    "torch.utils.data.sampler.SubsetRandomSampler",
    "torch.utils.data.sampler.WeightedRandomSampler",
    "torch._C.Generator",
]
# Datasets that carry their samples in the file, and transforms that only compute.
_TORCHVISION = {
    "datasets.mnist": ["MNIST", "FashionMNIST", "KMNIST", "EMNIST"],
    "datasets.cifar": ["CIFAR10", "CIFAR100"],
    "datasets.vision": ["StandardTransform"],
    "transforms.functional": ["InterpolationMode"],
    "transforms.transforms": [
        "CenterCrop",
        "Compose",
        "Grayscale",
        "Normalize",
        "RandomCrop",
        "RandomHorizontalFlip",
        "Resize",
        "ToTensor",
    ],
}
_ALLOW_LIST_LOCK = threading.Lock()  # torch keeps one list for the whole process


class _Inert:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict) and "dataset" in state:
            self.dataset = state["dataset"]


def load_dataset(path: Path, trusted: bool) -> Any:
    """The `dataset` of what the file holds."""
    zipped = zipfile.is_zipfile(path)  # torch's older format cannot be mapped or inspected
    needed: list[str] = []
    try:
        if trusted:
            holder = torch.load(path, "cpu", weights_only=False, mmap=zipped)
        else:
            with _ALLOW_LIST_LOCK:
                needed = (
                    torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
                )
                allowed = _allow_list(any(name.startswith("torchvision.") for name in needed))
                needed = sorted(set(needed) - allowed.keys())
                with torch.serialization.safe_globals([(v, name) for name, v in allowed.items()]):
                    holder = torch.load(path, "cpu", weights_only=True, mmap=zipped)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a pickle can fail in any way
        if isinstance(error, pickle.UnpicklingError) and not trusted:
            fault = f"holds {', '.join(needed)}" if needed else "is damaged, or holds other objects"
            raise DatasetError(
                f"{path} cannot be opened safely: it {fault}. Loading such objects can run any "
                "code. If you know where the file came from, pass trusted=True."
            ) from None
        raise DatasetError(
            f"{path} cannot be loaded ({error!r}). Copy or export it again."
        ) from None
    if not hasattr(dataset := getattr(holder, "dataset", None), "__len__"):
        raise DatasetError(
            f"{path} holds a {type(holder).__name__}, which has no `dataset`. "
            "Give a file from `flowdc federate`, or a saved DataLoader."
        )
    # A Subset has a `dataset` too, but that is the whole of which it is a part.
    return holder if isinstance(holder, data.Subset) else dataset


def _allow_list(with_torchvision: bool) -> dict[str, Any]:
    numeric_types = {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    kept = [data.TensorDataset, data.Subset, data.ConcatDataset, np.dtype, range]
    allowed: dict[str, Any] = {f"{k.__module__}.{k.__name__}": k for k in (*kept, *numeric_types)}
    # A file may fill an array, but not call ndarray itself, which can view raw memory as objects.
    allowed |= {"numpy.ndarray": _Inert, "a name that no file can spell": np.ndarray}
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # numpy 1's name, and 2's
        allowed[f"{module}._reconstruct"] = _blank_array
        allowed[f"{module}.scalar"] = np.int8(0).__reduce__()[0]
    if with_torchvision and importlib.util.find_spec("torchvision"):
        for home, names in _TORCHVISION.items():
            module = f"torchvision.{home}"
            for name in names:
                allowed[f"{module}.{name}"] = _unbuildable(
                    vars(importlib.import_module(module))[name]
                )
    return allowed | dict.fromkeys(_DISCARDED, _Inert)


def _blank_array(*arguments: object) -> Any:
    return np.empty(0)


def _unbuildable(kind: type) -> type:
    """A file may call any allowed class, and a torchvision dataset's constructor can download."""
    if not issubclass(kind, data.Dataset):
        return kind
    return type(kind.__name__, (kind,), {"__init__": _Inert.__init__})
