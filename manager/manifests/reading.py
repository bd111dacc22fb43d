"""How a manifest was understood. A dataset stores this, so that a resume guesses nothing anew."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from flowdc.errors import DatasetError
from flowdc.format.info import Columns, DatasetInfo
from flowdc.format.ledger import ledger_names
from flowdc.format.names import Kind
from flowdc.manager.manifests.sources import Source
from flowdc.settings.manifest import ManifestOptions

# Numbers the rules that turn files into rows and columns. A change that gives a readable manifest
# other rows or columns needs a new number, and a dataset keeps its number until it gets another
# manifest. A run that began under rules that cannot be repeated goes on from its stored plan.
CURRENT_RULES = 3
LITERAL_RULES = 2  # those of release 0.2, which `Form.literal` repeats

FORM_OPTIONS = ("encoding", "delimiter", "quoting", "header_row", "sheet")


@dataclass(frozen=True)
class Form:
    """How a text file or a workbook is laid out. None leaves a point to the file's content."""

    encoding: str | None = None
    delimiter: str | None = None
    quoting: Literal["csv", "none"] | None = None
    header_row: int | None = None
    sheet: str | None = None
    # Mend nothing: headers stay where they stand, backslashes and NA are text, only web URLs
    # count, and a cell is cut only at pipes or as a list in brackets.
    literal: bool | None = None

    @classmethod
    def asked_by(cls, options: ManifestOptions) -> "Form":
        return cls(*(getattr(options, name) for name in FORM_OPTIONS))

    def filled_from(self, other: "Form") -> "Form":
        given = {name: value for name, value in vars(self).items() if value is not None}
        return dataclasses.replace(other, **given)


@dataclass(frozen=True)
class Reading:
    rules: int
    columns: Columns
    kind: Kind
    caption_list: str | None = None  # the column of lists that the captions are taken from
    asked: Form = Form()  # by the user's options
    forms: list[tuple[int, Form]] = field(default_factory=list)  # of so many files in a row
    size: int | None = None  # of all files, in bytes

    @classmethod
    def of(cls, dataset: DatasetInfo) -> "Reading":
        if (stored := dataset.manifests[-1].reading) is None:
            return cls(1, dataset.columns, dataset.kind)  # release 0.1 stored none
        try:
            reading = msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise DatasetError(
                f"The dataset's record of how its manifest was read is damaged ({error}). "
                "Restore dataset.json from a copy."
            ) from None
        if reading.rules > CURRENT_RULES:
            raise DatasetError("A newer FLOW-DC read this dataset's manifest. Upgrade FLOW-DC.")
        return reading

    @property
    def is_repeatable(self) -> bool:
        return self.rules >= LITERAL_RULES

    @property
    def is_literal(self) -> bool:
        return self.rules <= LITERAL_RULES

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields

    def forms_of(self, sources: Sequence[Source]) -> list[Form]:
        """Each file's form, if these can be the files that were read. Others are judged anew."""
        if len(sources) != sum(n for n, _ in self.forms) or total_size(sources) != self.size:
            return [Form()] * len(sources)
        return [form for count, form in self.forms for _ in range(count)]

    def own_columns(self, columns: list[str]) -> Columns:
        """The roles under the manifest's own names, of which `columns` are the present ones."""
        names = ledger_names(columns, "url" if self.columns.url == "url" else "")
        own = {ledger_name: name for name, ledger_name in names.items()}
        roles: dict[str, Any] = {role: own.get(n, n) for role, n in vars(self.columns).items()}
        return Columns(**roles | {"caption": self.caption_list or roles["caption"]})


def runs_of(forms: Iterable[Form]) -> list[tuple[int, Form]]:
    return [(len(list(run)), form) for form, run in itertools.groupby(forms)]


def total_size(sources: Sequence[Source]) -> int:
    return sum(source.size for source in sources)
