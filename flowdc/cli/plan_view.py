"""A plan, as the commands show it."""

import unicodedata

from flowdc.format.info import DatasetInfo
from flowdc.manager.dataset.plan import Plan
from flowdc.manager.planning.notices import notices_of
from flowdc.settings import Settings
from flowdc.text import counted, printable

_HOSTS_SHOWN = 10


def show_plan(plan: Plan, info: DatasetInfo, settings: Settings) -> None:
    for topic, fact in _facts(plan, info).items():
        if fact:
            print(f"{topic:<12}{printable(fact)}")
    hosts = plan.largest_hosts[:_HOSTS_SHOWN]
    width = max((len(f"{rows:,}") for _, rows in hosts), default=0)
    for host, rows in hosts:
        print(f"{'':12}{rows:>{width},}  {rows / plan.rows:6.1%}  {printable(host)}")
    for notice in notices_of(plan, settings):
        print(f"\n{printable(notice)}")


def _facts(plan: Plan, info: DatasetInfo) -> dict[str, str]:
    roles = [f'{role} "{name}"' for role, name in vars(info.columns).items() if name]
    sizes = [partition.rows for partition in plan.partitions]
    size = f"{min(sizes):,} to " * (min(sizes) < max(sizes)) + counted(max(sizes), "row")
    order = "grouped by host" if plan.grouping == "host" else "chosen at random"
    facts = {
        "Manifest": ", ".join(manifest.source for manifest in info.manifests),
        "Read as": ", ".join(plan.notes),
        "Rows": f"{plan.rows:,}",
        "Columns": ", ".join(roles),
        "Kind": info.kind,
    }
    if info.columns.label:
        facts["Classes"] = f"{len(plan.classes):,}{_lookalikes(plan.classes)}"
    if plan.first_invalid_row is not None:
        facts["Invalid"] = (
            f"{counted(plan.invalid_urls, 'row')} without a usable URL or path "
            f"(the first is data row {plan.first_invalid_row + 1:,})"
        )
    if plan.duplicate_urls:
        fate = "dropped by --dedupe" if info.settings.get("dedupe") else "--dedupe drops them"
        facts["Duplicates"] = f"{counted(plan.duplicate_urls, 'row')} with a repeated URL ({fate})"
    facts["Partitions"] = f"{len(sizes):,} of {size}, {order}"
    facts["Hosts"] = f"{plan.hosts:,}" + (", the largest:" if plan.hosts > _HOSTS_SHOWN else "")
    return facts


def _lookalikes(classes: list[str]) -> str:
    """A warning of labels that may be one class, typed in two ways."""
    seen: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if (first := seen.setdefault(plain, name)) != name:
            return f' (some look alike and stay apart: "{first[:40]}" and "{name[:40]}")'
    return ""
