"""README.md and sizes.json: what tells people, Hugging Face and open_clip what a dataset holds."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from flowdc.format.cells import python_values
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import NO_CLASS, RESERVED_NAMES
from flowdc.format.names import CARD_FILE, SIZES_FILE
from flowdc.format.patterns import tar_pattern
from flowdc.format.records import encode_indented
from flowdc.settings.export import ExportFormat
from flowdc.text import format_bytes, printable
from flowdc.worker.http.content import EXTENSIONS

METADATA_FILE = "metadata.parquet"  # of an export in folders

_DATA_FILES = {"folders": "*/*", "parquet": "[0-9]*.parquet"}  # the others have tars
_JOINED_KINDS = ("image", "audio", "video", "pdf")  # Hugging Face reads their METADATA_FILE
_LICENCE = re.compile(r"licen[cs]e|^rights$", re.IGNORECASE)
_ATTRIBUTION = re.compile(
    r"attribution|creator|rights.?holder|copyright|author|photographer|artist|credit|publisher"
    r"|recorded.?by|^owner|^observer",
    re.IGNORECASE,
)
_NOT_THE_MANIFESTS = RESERVED_NAMES | {"exif", "width", "height"}  # with img2dataset's own
_CLASSES_LISTED, _LICENCES_LISTED, _CREDITS_LISTED = 50, 30, 10
_VALUES_KEPT = 20_000  # of a column that may have millions
_LONGEST_TEXT = 200
_SEAL = "<!-- FLOW-DC keeps this file up to date until you change it. {} -->\n"
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


class Card:
    """Add each data file's samples, then take the `files`."""

    def __init__(
        self, info: DatasetInfo, format: ExportFormat = "webdataset", *, location: str
    ) -> None:
        self._info, self._format = info, format
        self._name = PurePosixPath(location).name
        self._sizes: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._bytes = 0
        self._values: defaultdict[str, Counter[Any]] = defaultdict(Counter)
        self._pruned: set[str] = set()
        self._has_irregular_columns = False

    @staticmethod
    def columns_among(ledger_columns: list[str]) -> list[str]:
        """The columns that `add` looks at."""
        credits = (n for n in ledger_columns if _LICENCE.search(n) or _ATTRIBUTION.search(n))
        return ["class_id", "content_type", "size", *credits]

    def add(self, file: str, samples: pa.Table, split: str | None = None) -> None:
        """`samples` are the ledger's lines for what `file` holds."""
        if not len(samples):
            return
        self._sizes[split][file] += len(samples)
        self._bytes += pc.sum(samples["size"]).as_py() or 0
        self._has_irregular_columns |= any(
            column.null_count or pa.types.is_nested(column.type)
            for name, column in zip(samples.column_names, samples.columns, strict=True)
            if name not in _NOT_THE_MANIFESTS
        )
        for name in self.columns_among(samples.column_names):
            if name != "size" and name in samples.column_names:
                self._count(name, samples[name])

    def files(self) -> dict[str, bytes]:
        """By their paths within the dataset."""
        front_matter = yaml.safe_dump(self._front_matter(), sort_keys=False)
        text = f"---\n{front_matter}---\n\n" + "\n\n".join(self._paragraphs()) + "\n\n"
        files = {CARD_FILE: _sealed(text.encode())}
        if self._format not in _DATA_FILES:
            for split, sizes in (self._sizes or {None: Counter()}).items():
                content = encode_indented(dict(sorted(sizes.items())))
                files[_within(split, SIZES_FILE)] = content.replace(b"\n  ", b"\n")
        return files

    def _count(self, name: str, column: pa.ChunkedArray) -> None:
        counts = self._values[name]
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            counts.update(str(value) if value else None for value in python_values(column))
        else:
            found = column.value_counts()
            counts.update(dict(zip(*map(python_values, found.flatten()), strict=True)))
        if name != "class_id" and len(counts) > 2 * _VALUES_KEPT:
            self._values[name] = Counter(dict(counts.most_common(_VALUES_KEPT)))
            self._pruned.add(name)

    def _front_matter(self) -> dict[str, Any]:
        paths = [{"split": s or "train", "path": self._paths(s)} for s in self._sizes or [None]]
        config: dict[str, Any] = {"config_name": "default", "data_files": paths}
        # `datasets` caches a folder by this block, and would go on giving removed samples.
        state = repr([self._info.to_json(), dict(self._sizes), self._bytes]).encode()
        config["description"] = f"State {hashlib.sha256(state).hexdigest()[:12]}"
        matter: dict[str, Any] = {"configs": [config]}
        if members := self._irregular_members():
            dtypes = members | {"__key__": "string", "__url__": "string"}
            features = [{"name": name, "dtype": dtype} for name, dtype in dtypes.items()]
            matter["dataset_info"] = {"features": features}
        return matter

    def _paths(self, split: str | None) -> str | list[str]:
        items = _within(split, _DATA_FILES.get(self._format, "[0-9]*.tar"))
        is_joined = METADATA_FILE in self._sizes.get(split, ()) and self._info.kind in _JOINED_KINDS
        return [items, _within(split, METADATA_FILE)] if is_joined else items

    def _irregular_members(self) -> dict[str, str]:
        """The members' types, where Hugging Face would guess wrong from the first five samples."""
        info = self._info
        if self._format == "webdataset" and info.layout == "imagefolder":
            types = sorted(self._values["content_type"])
            return {EXTENSIONS.get(kind, "bin"): _dtype(kind) for kind in types}
        if self._format == "img2dataset" and self._has_irregular_columns:
            caption = {"txt": "string"} if info.columns.caption else {}
            return {info.item_suffix: _dtype(info.kind), "json": "json"} | caption
        return {}

    def _paragraphs(self) -> Iterator[str]:
        samples = sum(sizes.total() for sizes in self._sizes.values())
        yield f"# {_text(self._name)}"
        yield (
            f"{samples:,} samples of the kind `{self._info.kind}`, {format_bytes(self._bytes)} in "
            f"all, in the `{self._format}` format. Made with FLOW-DC from a manifest of URLs."
        )
        if any(self._sizes):
            rows = [(str(split), sizes.total()) for split, sizes in self._sizes.items()]
            yield _table("split", rows)
        yield "## Loading"
        yield "\n".join(["```python", *self._example(), "```"])
        if self._info.classes:
            yield from self._classes()
        yield "## Licences and attribution"
        credits = [name for name in self._values if name not in ("class_id", "content_type")]
        holders = (
            f"The rows of `{METADATA_FILE}`"
            if self._format == "folders"
            else "The ledgers, or the samples' metadata,"
        )
        yield "The items belong to their owners. " + (
            f"{holders} have these columns for each sample."
            if credits
            else "No licences are named here, so check them before you share the items."
        )
        for name in sorted(credits, key=lambda name: not _LICENCE.search(name)):
            yield from self._credits(name)

    def _example(self) -> Iterator[str]:
        folder = f"./{self._name}"
        yield f"import datasets\n\ndataset = datasets.load_dataset({folder!r})  # this folder"
        if self._format == "folders" and self._info.kind == "image":
            within = "/".join(filter(None, [folder, next(iter(self._sizes), None)]))
            yield "\nimport torchvision\n\n# An empty folder holds its class's number."
            yield f"dataset = torchvision.datasets.ImageFolder({within!r}, allow_empty=True)"
        if self._format not in _DATA_FILES and self._sizes:
            split, sizes = next(iter(self._sizes.items()))
            pattern = tar_pattern(f"{self._name}/{split}" if split else self._name, sizes)
            yield f"\nimport webdataset\n\nshards = {pattern!r}  # also open_clip's --train-data"
            yield "dataset = webdataset.WebDataset(shards, shardshuffle=100)"

    def _classes(self) -> Iterator[str]:
        classes, counts = self._info.classes, self._values["class_id"]
        largest = [item for item in counts.most_common() if item[0] != NO_CLASS]
        yield "## Classes"
        yield (
            f"Classes with samples: {len(largest):,} of {len(classes):,}. "
            f"Samples without a class: {counts[NO_CLASS]:,}."
            + f" These are the {_CLASSES_LISTED} largest."
            * (len(largest) > _CLASSES_LISTED)
        )
        rows = [(classes[number], count, number) for number, count in largest[:_CLASSES_LISTED]]
        yield _table("class", rows, "number")

    def _credits(self, name: str) -> Iterator[str]:
        counts = self._values[name]
        listed = counts.most_common(_LICENCES_LISTED if _LICENCE.search(name) else _CREDITS_LISTED)
        yield _table(name, [("(none)" if v in (None, "") else str(v), n) for v, n in listed])
        if more := len(counts) - len(listed):
            over = "over " * (name in self._pruned)
            yield f"And {over}{more:,} more." + " The counts are lower bounds." * bool(over)


def may_replace(card: bytes) -> bool:
    """Whether a README is one of ours that nobody has changed."""
    return card == _sealed(card[: card.rfind(b"<!--")])


def _sealed(text: bytes) -> bytes:
    return text + _SEAL.format(hashlib.sha256(text).hexdigest()[:16]).encode()


def _within(split: str | None, name: str) -> str:
    return f"{split}/{name}" if split else name


def _dtype(content_type: str) -> str:
    family = content_type.partition("/")[0]
    return {"image": "image", "audio": "audio", "video": "video", "text": "string"}.get(
        family, "binary"
    )


def _table(heading: str, rows: list[Any], *more_headings: str) -> str:
    """Each row is a text and its samples, and then any further numbers."""
    headings = [_text(heading), "samples", *more_headings]
    lines = [headings, ["---"] + ["---:"] * (len(headings) - 1)]
    lines += [[_text(text), f"{count:,}", *map(str, more)] for text, count, *more in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """A user's text, which Markdown must show as it is."""
    text = printable(text[:_LONGEST_TEXT]) + "…" * (len(text) > _LONGEST_TEXT)
    text = _MARKUP.sub(r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
