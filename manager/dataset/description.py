"""Keeps the files that describe a dataset true to its shards."""

import logging
from pathlib import Path

from flowdc.files import write_atomically
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import sample_lines
from flowdc.format.names import CARD_FILE, SIZES_FILE
from flowdc.manager.dataset.card import Card, may_replace

log = logging.getLogger(__name__)


def describe(folder: Path) -> list[str]:
    """Write README.md and sizes.json, once the dataset has been finished. Returns their names.

    A README of the user's is left alone, and is not among the names.
    """
    dataset = Dataset(folder)
    summaries = dataset.summaries()
    if not (dataset.is_finished(summaries) or (folder / SIZES_FILE).exists()):
        return []
    there = dataset.info.is_export and dataset.uploaded_to  # then `folder` is only for its work
    card = Card(dataset.info, location=there.location if there else str(folder))
    columns = None
    for summary in summaries:
        if summary.tar:
            columns = columns or card.columns_among(dataset.ledger(summary.stem).column_names)
            card.add(
                summary.tar, sample_lines(dataset.ledger(summary.stem, [*columns, "item_offset"]))
            )
    return write_card(folder, card.files())


def write_card(folder: Path, files: dict[str, bytes]) -> list[str]:
    """Put a card's `files` into a local folder. Returns the names of those that are ours."""
    ours = []
    for name, content in files.items():
        path = folder / name
        if name == CARD_FILE and _has_own_readme(folder):
            log.info("Leaving the README of %s, which FLOW-DC did not write", folder)
            continue
        if not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content)
        ours.append(name)
    return ours


def _has_own_readme(folder: Path) -> bool:
    path = folder / CARD_FILE
    if path.is_symlink() or path.is_dir():
        return True
    return path.exists() and not may_replace(path.read_bytes())
