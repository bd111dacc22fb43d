"""A run of rows, dealt out to the ranks in batches."""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from flowdc.loaders.tokens.config import TrainingDataLoaderConfig
from flowdc.loaders.tokens.layouts import Block, Chunks, Layout, Rows
from flowdc.loaders.tokens.position import Bookmark
from flowdc.loaders.tokens.records import Array

Batch = tuple[torch.Tensor, ...]
Mark = tuple[Bookmark, int]  # the next batch begins this far behind the bookmark


@dataclass(frozen=True)
class BatchPacker:
    config: TrainingDataLoaderConfig
    layout: Layout
    batch_size: int

    def pack(self, chunks: Chunks, skip: int) -> Iterator[tuple[Batch, Mark | None]]:
        """Batches, each with the mark of the next. The last has none.

        All ranks get batches of the same number and shapes.
        """
        layout, size, ranks = self.layout, self.batch_size, self.layout.ranks
        lay_out = layout.best_fit if self.config.packing == "best_fit" else layout.windows
        blocks: deque[tuple[int, Block]] = deque()  # each after the number of its first row
        held: list[Rows] = []
        laid = dealt = 0  # rows of all ranks

        def deal(count: int) -> tuple[Batch, Mark]:
            nonlocal dealt
            if len(held) > 1:
                held[:] = [tuple(map(np.concatenate, zip(*held, strict=True)))]
            batch = self._tensors([part[:count] for part in held[0]])
            held[0], dealt = tuple([part[count:] for part in held[0]]), dealt + count * ranks
            while len(blocks) > 1 and blocks[1][0] < dealt:
                blocks.popleft()
            first, block = blocks[0]
            return batch, (block.bookmark, block.offset + (dealt - first) * block.stride)

        for block in lay_out(chunks, skip):
            blocks.append((laid, block))
            held.append(block.own)
            laid += block.count
            while laid - dealt >= (size + 1) * ranks:  # so another batch is sure to follow
                yield deal(size)
        left, odd = divmod(laid - dealt, ranks)
        if odd and not layout.drop_last:
            held.append(layout.padding(1))
            if (left := left + 1) > size:
                # A batch of nothing but padding has a mean loss of NaN, so the last keeps a row.
                yield deal(early := max(size - 1, 1))
                left -= early
        if left:
            yield deal(left)[0], None

    @functools.cached_property
    def _dtypes(self) -> list[np.dtype[np.generic]]:
        """Of inputs and targets. An unsigned type cannot hold an ignored target's -100."""
        config, dtype = self.config, np.dtype(self.config.token_dtype)
        apart = config.return_positions or config.packing == "best_fit"
        ignores = apart or (config.pads and config.mask_padding)
        return [dtype, np.promote_types(dtype, np.int8) if ignores else dtype]

    def _tensors(self, rows: list[Array]) -> Batch:
        """In memory of their own."""
        config, flags = self.config, rows[2:]
        arrays = list(map(np.ndarray.astype, rows, self._dtypes))
        if config.return_boundaries:
            arrays.append(flags[0].copy())
        if config.return_positions:
            begins = flags[1].copy()
            begins[:, 0] = True
            bounds = np.append(np.flatnonzero(begins), begins.size)
            positions = np.arange(begins.size) - np.repeat(bounds[:-1], np.diff(bounds))
            arrays += [positions.reshape(begins.shape), bounds.astype(np.int32)]
        return tuple(map(torch.from_numpy, arrays))
