"""Gathers the facts of a dataset and fills the template with them."""

import os
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import jinja2
from markupsafe import Markup

from flowdc.errors import InputError
from flowdc.files import write_atomically
from flowdc.format.audit import Audit
from flowdc.format.dataset import Dataset, by_partition, settled_rows
from flowdc.format.names import REPORT_FILE
from flowdc.format.summary import Summary, read_summary
from flowdc.manager.monitor.live_file import LiveState, longest, read_live, total_seconds
from flowdc.manager.monitor.progress import format_rate, format_time_left
from flowdc.manager.report.activity import HostActivity, workers_of
from flowdc.manager.report.charts import Chart, make_chart
from flowdc.manager.report.counts import COLUMNS, OutcomeCounts
from flowdc.manager.report.flags import options_of
from flowdc.manager.report.previews import Previewer
from flowdc.manager.report.spreads import Spreads
from flowdc.manager.report.timeline import Timeline
from flowdc.storage import is_s3
from flowdc.text import format_bytes, format_duration, printable
from flowdc.version import VERSION

_HOSTS_LISTED = 15
_HOSTS_CHARTED = 8
_LONGEST_TEXT = 1000
_STATE_WORDS = {
    "startup": "speeding up",
    "drain": "slowing down after a refusal",
    "probe_bw": "holding the pace that works",
    "probe_rtt": "measuring the host's delay",
    "backoff": "waiting for the host",
}


def write_report(location: str | os.PathLike[str], file: str | os.PathLike[str] | None) -> Path:
    dataset = Dataset(location)
    path = _page_path(dataset.store.location, file)
    write_atomically(path, _render(dataset).encode())
    return path


def _page_path(location: str, file: str | os.PathLike[str] | None) -> Path:
    if file is None:
        if is_s3(location):
            return Path(f"{PurePosixPath(location).name}-{REPORT_FILE}")
        return Path(location, REPORT_FILE)
    path = Path(file).expanduser()
    if path.suffix not in (".html", ".htm") or not path.parent.is_dir():
        raise InputError(f"-o {file} must name an .html file in a folder that exists.")
    return path


def _render(dataset: Dataset) -> str:
    location = dataset.store.location
    live = LiveState() if is_s3(location) else read_live(Path(location))
    summaries = dataset.summaries()
    timeline = Timeline((summary.started_at, summary.finished_at) for summary in summaries)
    counts = OutcomeCounts(timeline, dataset.info.classes)
    for shards in by_partition(summaries).values():
        counts.add(dataset.merged_ledger(shards, COLUMNS))
    hosts = _largest_hosts(dataset, summaries, counts, timeline)
    previewer = Previewer(dataset, summaries)
    samples, placeholders = previewer.samples(), previewer.placeholders()
    spreads = Spreads(dataset, summaries, previewer) if samples else None
    twins = spreads and spreads.twins()
    return _template().render(
        name=PurePosixPath(location).name,
        info=dataset.info,
        audit=dataset.info.audit or Audit(),
        options=options_of(dataset),
        running=live.progress,
        account=live.account,
        state_words=_STATE_WORDS,
        version=VERSION,
        written_at=datetime.now(UTC),
        summaries=summaries,
        seconds=timeline.seconds,
        counts=counts,
        settled=settled_rows(counts.reasons),
        row_chart=make_chart(
            timeline, {"stored": counts.stored_rate, "failed": counts.failure_rate}
        ),
        byte_chart=make_chart(timeline, {"stored": counts.byte_rate}, show=format_bytes),
        hosts=hosts,
        host_charts=[
            (host, _host_chart(host, timeline)) for host in hosts[:_HOSTS_CHARTED] if host.states()
        ],
        workers=workers_of(summaries),
        samples=samples,
        spreads=spreads,
        twins=twins,
        placeholders=placeholders,
        preview_trouble=previewer.trouble,
    )


def _largest_hosts(
    dataset: Dataset, summaries: Sequence[Summary], counts: OutcomeCounts, timeline: Timeline
) -> list[HostActivity]:
    largest = counts.largest_hosts(_HOSTS_LISTED)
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
        rate=format_rate,
        time_left=format_time_left,
        longest=longest,
        total_seconds=total_seconds,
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
