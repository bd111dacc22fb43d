"""flowdc federate: split a dataset among clients, in the folders that Flotilla reads."""

import argparse
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from flowdc.loaders.federated.options import ALIASES, SplitOptions, flag
from flowdc.text import printable

if TYPE_CHECKING:
    from flowdc.loaders.federated.overview import Federation

_MAX_COLUMNS = 12
_METAVARS = {"by": "COLUMN", "group_by": "COLUMN", "where": "SQL", "dataset_id": "NAME"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="OUT", help="a download's folder, local or s3://")
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="where the clients' folders go"
    )
    for name, field in SplitOptions.model_fields.items():
        more: dict[str, Any] = {"metavar": _METAVARS.get(name, "N")}
        if field.annotation is bool:
            more = {"action": "store_true"}
        elif get_origin(field.annotation) is Literal:
            more = {"choices": get_args(field.annotation)}
        plain = field.default is None or field.default is False
        text = field.description if plain else f"{field.description} (default: {field.default})"
        spellings = [name, *(alias for alias, meant in ALIASES.items() if meant == name)]
        parser.add_argument(*map(flag, spellings), help=text, **more)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from flowdc.loaders.federated import federate

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Writing samples", total=None)
        federation = federate(
            args.dataset,
            args.output,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            **{name: getattr(args, name) for name in SplitOptions.model_fields},
        )
    _print_table(federation)
    left_out = ", ".join(f"{count:,} {cause}" for cause, count in federation.left_out.items())
    print(f"\nLeft out: {printable(left_out) or 'none'}.")
    print(printable(f"Wrote {federation.dataset_id} to {args.output}. See {federation.picture}."))
    return 0


def _print_table(federation: "Federation") -> None:
    from rich.console import Console
    from rich.table import Table

    from flowdc.loaders.federated.overview import label_table

    names, rows = label_table(federation, _MAX_COLUMNS)
    table = Table("", box=None, pad_edge=False)
    for name in ["samples", *names]:
        table.add_column(name, justify="right")
    for holding, row in zip(federation.holdings, rows, strict=True):
        table.add_row(holding.name, *(f"{count:,}" for count in [holding.size, *row]))
    # Wide enough never to cut a number short.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
