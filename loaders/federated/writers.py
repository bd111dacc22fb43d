"""One share's data files. A writer holds nothing of any other share."""

import array
import io
import json
import tarfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from flowdc.loaders.federated.custom_loader import SHARDS_VERSION
from flowdc.loaders.shards.tar import BLOCK

_SHARD_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Picture:
    key: str
    content: bytes
    pixels: npt.NDArray[np.float32]
    label: int


def tensor_bytes(samples: int, side: int) -> int:
    return samples * 3 * side * side * np.dtype(np.float32).itemsize


def write_tensors(path: Path, pictures: Iterable[Picture], most: int, side: int) -> list[int]:
    """Write what `torch.load(path).dataset` reads, and return the labels."""
    pixels, labels = np.empty((most, 3, side, side), np.float32), []
    for place, picture in enumerate(pictures):
        pixels[place] = picture.pixels
        labels.append(picture.label)
    # torch.save writes a view's whole storage, so the unfilled end is cut off while still numpy's.
    images = torch.from_numpy(pixels[: len(labels)])
    # Of the types that weights_only accepts, this is the one that can carry an attribute.
    holder: Any = OrderedDict()
    holder.dataset = list(zip(images, labels, strict=True))
    with path.open("wb") as file:
        try:
            torch.save(holder, file)
        except RuntimeError as error:  # torch buries a full disk's OSError under its own
            raise error.__context__ or error from None
    return labels


def write_shards(path: Path, pictures: Iterable[Picture], side: int, validation: bool) -> list[int]:
    """Write WebDataset tars of the original bytes, their index and, at `path`, their listing."""
    shards: list[str] = []
    index = array.array("q")  # shard, offset, size and label of each picture
    remaining = iter(pictures)
    for first in remaining:
        name = f"{path.stem}-{len(shards):05}.tar"
        for place in _fill_tar(path.with_name(name), chain([first], remaining)):
            index.extend((len(shards), *place))
        shards.append(name)
    table = np.array(index).reshape(-1, 4)
    np.save(path.with_suffix(".npy"), table)
    listing = {
        "version": SHARDS_VERSION,
        "validation": validation,
        "image_size": side,
        "index": f"{path.stem}.npy",
        "shards": shards,
    }
    path.write_text(json.dumps(listing, indent=2) + "\n")
    return list(table[:, 3].tolist())


def _fill_tar(path: Path, pictures: Iterator[Picture]) -> Iterator[tuple[int, int, int]]:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for picture in pictures:
            yield tar.offset + BLOCK, len(picture.content), picture.label
            for suffix, content in (("jpg", picture.content), ("cls", b"%d" % picture.label)):
                member = tarfile.TarInfo(f"{picture.key}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            if tar.offset >= _SHARD_BYTES:
                return
