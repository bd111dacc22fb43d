"""Gathers the facts of a dataset and fills the template with them."""

import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import jinja2
from markupsafe import Markup

from flowdc.format.dataset import Dataset, by_partition, settled_rows
from flowdc.format.summary import Summary, read_summary
from flowdc.manager.report.activity import HostActivity, workers_of
from flowdc.manager.report.census import COLUMNS, Census
from flowdc.manager.report.charts import Chart, make_chart
from flowdc.manager.report.previews import Previewer
from flowdc.manager.report.timeline import Timeline
from flowdc.text import format_bytes, format_duration, printable
from flowdc.version import VERSION

_HOSTS_LISTED = 15
_HOSTS_CHARTED = 8
_LONGEST_TEXT = 400


def render_report(dataset: Dataset) -> str:
    summaries = dataset.summaries()
    timeline = Timeline((summary.started_at, summary.finished_at) for summary in summaries)
    census = Census(timeline, dataset.info.classes)
    for shards in by_partition(summaries).values():
        census.add(dataset.merged_ledger(shards, COLUMNS))
    hosts = _largest_hosts(dataset, summaries, census, timeline)
    previewer = Previewer(dataset, summaries)
    samples, placeholders = previewer.samples(), previewer.placeholders()
    return _template().render(
        name=PurePosixPath(dataset.store.location).name,
        info=dataset.info,
        version=VERSION,
        written_at=datetime.now(UTC),
        summaries=summaries,
        seconds=timeline.seconds,
        census=census,
        settled=settled_rows(census.reasons),
        row_chart=make_chart(
            timeline, {"stored": census.stored_rate, "failed": census.failure_rate}
        ),
        byte_chart=make_chart(timeline, {"stored": census.byte_rate}, show=format_bytes),
        hosts=hosts,
        host_charts=[
            (host, _host_chart(host, timeline)) for host in hosts[:_HOSTS_CHARTED] if host.states()
        ],
        workers=workers_of(summaries),
        samples=samples,
        placeholders=placeholders,
        preview_trouble=previewer.trouble,
    )


def _largest_hosts(
    dataset: Dataset, summaries: Sequence[Summary], census: Census, timeline: Timeline
) -> list[HostActivity]:
    largest = census.largest_hosts(_HOSTS_LISTED)
    hosts = [HostActivity(name, outcomes, timeline) for name, outcomes in largest.items()]
    for summary in sorted(summaries, key=lambda summary: summary.finished_at):
        reports = read_summary(dataset.store, summary.stem, with_hosts=True).hosts
        for host in hosts:
            if host.name in reports:
                host.add(reports[host.name])
    return hosts


def _host_chart(host: HostActivity, timeline: Timeline) -> Chart:
    # A pace far above what the host gives is no limit, and would flatten the line that matters.
    goodput = host.goodput.max()
    peak = max(goodput, min(host.pace.max(), 2 * goodput))
    lines = {"stored": host.goodput, "pace": host.pace}
    return make_chart(timeline, lines, peak=peak, states=host.states())


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_tame,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        median=statistics.median,
        bytes=format_bytes,
        duration=format_duration,
        number="{:,.0f}".format,
        percent_of=_percent,
    )
    return environment.get_template("page.html")


def _tame(value: object) -> object:
    """Autoescaping deals with markup. This deals with control characters and endless text."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value[:_LONGEST_TEXT]) + ("…" if len(value) > _LONGEST_TEXT else "")
    return round(value, 2) if isinstance(value, float) else value


def _percent(part: float, whole: float) -> str:
    """Only none is 0% and only all is 100%."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return f"{min(99.9, max(0.1, 100 * part / whole)):.1f}%"
