"""A plan, as the commands show it."""

from flowdc.format.info import DatasetInfo
from flowdc.manager.planning import Plan
from flowdc.text import printable

_HOSTS_SHOWN = 10


def show_plan(plan: Plan, info: DatasetInfo) -> None:
    for topic, fact in _facts(plan, info).items():
        print(f"{topic:<12}{printable(fact)}")
    hosts = plan.largest_hosts[:_HOSTS_SHOWN]
    width = max((len(f"{rows:,}") for _, rows in hosts), default=0)
    for host, rows in hosts:
        print(f"{'':12}{rows:>{width},}  {rows / plan.rows:6.1%}  {printable(host)}")


def _facts(plan: Plan, info: DatasetInfo) -> dict[str, str]:
    roles = [f'{role} "{name}"' for role, name in vars(info.columns).items() if name]
    sizes = [partition.rows for partition in plan.partitions]
    size = f"{min(sizes):,} to " * (min(sizes) < max(sizes)) + _count(max(sizes), "row")
    order = "grouped by host" if plan.grouping == "host" else "chosen at random"
    facts = {
        "Manifest": ", ".join(manifest.source for manifest in info.manifests),
        "Rows": f"{plan.rows:,}",
        "Columns": ", ".join(roles),
        "Kind": info.kind,
    }
    if info.columns.label:
        facts["Classes"] = f"{len(plan.classes):,}"
    if plan.invalid_urls:
        facts["Invalid"] = f"{_count(plan.invalid_urls, 'row')} without a usable http(s) URL"
    if plan.duplicate_urls:
        fate = "dropped by --dedupe" if info.settings.get("dedupe") else "--dedupe drops them"
        facts["Duplicates"] = f"{_count(plan.duplicate_urls, 'row')} with a repeated URL ({fate})"
    facts["Partitions"] = f"{len(sizes):,} of {size}, {order}"
    facts["Hosts"] = f"{plan.hosts:,}" + (", the largest:" if plan.hosts > _HOSTS_SHOWN else "")
    return facts


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
