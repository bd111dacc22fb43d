"""Refusing an export whose `--bbox-col` would blur the wrong part of a picture."""

import contextlib

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.cells import python_values
from flowdc.format.conditions import standing_rows
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import sample_lines
from flowdc.format.outcomes import Rejected
from flowdc.images.blurring import parse_boxes
from flowdc.protocol.alterations import box_transforms
from flowdc.protocol.copies import copy_hints


def check_boxes_can_be_placed(dataset: Dataset, column: str, where: str | None) -> None:
    """Only the samples that meet `where` and have a box count."""
    for ledger in standing_rows(dataset, where):
        stored = sample_lines(ledger)
        unplaced = stored.filter(box_transforms(pa.table(copy_hints(stored, "", ""))).is_null())
        for key, cell in zip(unplaced["key"], python_values(unplaced[column]), strict=True):
            with contextlib.suppress(Rejected):  # that sample is left out as `invalid_boxes`
                if parse_boxes(cell):
                    raise InputError(
                        f"--bbox-col cannot place the boxes of sample {key} in "
                        f"{dataset.store.location}. Its picture was re-encoded, and the ledger "
                        "does not say how it was cropped, padded or turned. Export from a dataset "
                        "of untouched pictures, download again with --bbox-col, or leave such "
                        "samples out with --where."
                    )
