"""flowdc remove"""

import argparse

from flowdc.cli.stopping import stoppable
from flowdc.errors import InputError
from flowdc.lazy import trim_startup

_CHOICES = ("where", "urls", "sha256", "why")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="a dataset's folder, or an export")
    chosen = parser.add_argument_group(
        "What to take down and keep out (a row goes if it meets any)"
    )
    chosen.add_argument("--where", metavar="SQL", help="a condition on the ledger's columns")
    chosen.add_argument("--urls", metavar="FILE", help="a list of URLs, or a table with them")
    chosen.add_argument("--sha256", metavar="FILE", help="a list of the items' sha256 digests")
    chosen.add_argument("--why", metavar="TEXT", help="a note for --list, which is never published")
    rules = parser.add_argument_group("The rules that stand").add_mutually_exclusive_group()
    rules.add_argument("--list", action="store_true", help="show them, with their numbers")
    rules.add_argument("--lift", metavar="N", type=int, help="end the rule with this number")
    parser.add_argument("--dry-run", action="store_true", help="only count what would go")
    parser.add_argument("--yes", action="store_true", help="allow losing over a tenth of the items")
    parser.add_argument("--processes", metavar="N", help="worker processes (default: one a core)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager.removal import lift, remove, takedowns

    choices = {name: value for name in _CHOICES if (value := getattr(args, name)) is not None}
    if choices and (args.list or args.lift is not None):
        raise InputError(f"--list and --lift take no --{min(choices)}. Run them by themselves.")
    if args.list:
        print("\n".join(map(str, takedowns(args.output))) or "No rule stands.")
        return 0
    options = {name: getattr(args, name) for name in ("dry_run", "processes", "quiet")}
    with stoppable():
        if args.lift is None:
            removal = remove(args.output, yes=args.yes, **choices, **options)
        else:
            removal = lift(args.output, args.lift, **options)
    print(removal)
    if removal.problems:
        print("The change is not complete. The same command goes on from here.")
    elif args.dry_run:
        print("Nothing was changed.")
    elif args.lift is None:
        gone = "Copies named above may have them." if removal.unreached else "They are gone."
        has_met = removal.rows or any(removal.exports.values())
        print(gone if has_met else "Nothing was taken down now.", end=" ")
        if number := removal.rule:
            print(
                f"Rule {number} keeps such rows out from now on; --lift {number} ends it.", end=""
            )
        print()
    return 0 if removal.ok else 1
