import base64
import dataclasses
import io
import json
import tracemalloc
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import flowdc
from flowdc.cli import main
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Reason
from flowdc.format.summary import encode_summary, numbered, read_summary
from flowdc.manager.report import counts as counting
from flowdc.manager.report.activity import HostActivity
from flowdc.manager.report.timeline import Timeline
from flowdc.storage.s3_client import s3_client, split_s3
from tests.support.datasets import image_bytes, make_dataset
from tests.support.gallery import annotate, picture


class Page(HTMLParser):
    """The tags, the thumbnails, and the words of the whole page and of each section with an id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.thumbnails = set(), set(), []
        self._words, self._section = {None: []}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.attributes.update(attributes)
        if tag == "section":
            self._section = attributes.get("id", "")
        if tag == "img":
            data = attributes["src"].removeprefix("data:image/jpeg;base64,")
            self.thumbnails.append(Image.open(io.BytesIO(base64.b64decode(data, validate=True))))

    def handle_data(self, text):
        for section in {None, self._section}:
            self._words.setdefault(section, []).extend(text.split())

    def text(self, section=None):
        return " ".join(self._words.get(section, []))


def report(folder):
    assert main(["report", str(folder)]) == 0
    return Page((folder / "report.html").read_text())


def pictures(count):
    return [image_bytes((10 * number, 0, 0)) for number in range(count)]


def rewrite_summary(folder, stem, **changes):
    summary = read_summary(Dataset(folder).store, stem, with_hosts=True)
    summary = dataclasses.replace(summary, **changes)
    (folder / f"{stem}_stats.json").write_bytes(encode_summary(summary))


def note_upload(folder, url):
    info = json.loads((folder / "dataset.json").read_bytes())
    (folder / "dataset.json").write_text(json.dumps(info | {"settings": {"upload": url}}))


def test_the_page_accounts_for_a_dataset(tmp_path):
    items = [*pictures(12), None, None, None, *[image_bytes((0, 0, 255))] * 5]
    labels = ["ant"] * 11 + [None] + ["bee"] * 3 + ["cat"] * 5
    page = report(make_dataset(tmp_path, items, labels))
    assert "finished" in page.text()
    assert "Stored 17 85.0% of 20 rows Not stored 3 15.0%" in page.text()
    assert f"not_found http_error 3 15.0% 127.0.0.1 3 {Reason.NOT_FOUND.advice}" in page.text()
    assert "1 empty · median size 5 · 1 unlabelled ant 11 cat 5 bee 0" in page.text("classes")
    assert "127.0.0.1 20 85.0%" in page.text("hosts")
    assert "test 2 17" in page.text("workers")
    assert "At least 5 URLs" in page.text("placeholders")
    assert len(page.thumbnails) == 17 + 1
    assert page.thumbnails[-1].getpixel((0, 0))[2] > 240


def test_failures_have_examples_and_labels_are_whole(tmp_path):
    label = "Bombus (Pyrobombus) vosnesenskii Radoszkowski, 1862"
    page = report(make_dataset(tmp_path, [image_bytes(), None], [label] * 2))
    assert "http://127.0.0.1/1 HTTP 404" in page.text("failures")
    assert label in page.text("samples")
    assert "Manifest test 2 rows" in page.text("setup")


def test_during_a_run_only_sealed_shards_count(tmp_path):
    make_dataset(tmp_path, pictures(20), ["ant"] * 20)
    (tmp_path / "00001_stats.json").unlink()
    text = report(tmp_path).text()
    assert "50.0% done" in text and "10 to come" in text
    (tmp_path / "00000_stats.json").unlink()
    assert "20 to come" in report(tmp_path).text()


def test_a_row_that_was_retried_counts_once(tmp_path):
    folder = make_dataset(tmp_path / "first", [None, None])
    assert "not_found http_error 2" in report(folder).text("failures")
    retry = make_dataset(tmp_path / "retry", [image_bytes(), None])
    summary = read_summary(Dataset(retry).store, "00000", with_hosts=True)
    summary = numbered(dataclasses.replace(summary, generation=1), "00001")
    (folder / "00001_stats.json").write_bytes(encode_summary(summary))
    for suffix in ("tar", "parquet"):
        (retry / f"00000.{suffix}").rename(folder / f"00001.{suffix}")
    page = report(folder)
    assert "not_found http_error 1 50.0% 127.0.0.1 1" in page.text("failures")
    assert "127.0.0.1 2 50.0%" in page.text("hosts")


def test_users_text_stays_text(tmp_path):
    markup = "\"'><script src=x onload=y>{{7*7}}"
    folder = make_dataset(tmp_path / markup, [markup.encode()], [markup + "\u202e"], kind="text")
    rewrite_summary(folder, "00000", worker=markup)
    ledger = pq.read_table(folder / "00000.parquet").drop_columns("host")
    pq.write_table(ledger.append_column("host", [[markup]]), folder / "00000.parquet")
    page = report(folder)
    assert "script" not in page.tags
    assert not page.attributes & {"onload", "src", "href"}
    assert "\u202e" not in page.text()
    for section in ("samples", "hosts", "classes", "workers"):
        assert markup in page.text(section)


def test_items_that_cannot_be_shown_are_described(tmp_path):
    page = report(make_dataset(tmp_path, [b"%PDF-1.4 ...", image_bytes()[:200]], kind="any"))
    assert "application/pdf 12 B" in page.text("samples")
    assert "image/jpeg 200 B" in page.text("samples")


def test_many_classes_are_shown_by_their_extremes(tmp_path):
    labels = [f"class{number:02}" for number in range(50)]
    text = report(make_dataset(tmp_path, [image_bytes()] * 49 + [None], labels)).text("classes")
    assert "class09 1 and 30 in between class40 1" in text and text.endswith("class49 0")


def test_tars_that_are_elsewhere_cost_only_the_thumbnails(tmp_path):
    make_dataset(tmp_path, pictures(3))
    (tmp_path / "00000.tar").unlink()
    assert "00000.tar is missing" in report(tmp_path).text("samples")
    note_upload(tmp_path, "scp://archive/photos")
    page = report(tmp_path)
    assert "uploaded to scp://archive/photos" in page.text("samples")
    assert "Stored 3" in page.text() and not page.thumbnails


def test_thumbnails_and_whole_datasets_come_from_s3(tmp_path, bucket, monkeypatch):
    folder = make_dataset(tmp_path / "out", pictures(3))
    note_upload(folder, f"{bucket}/photos")
    for path in folder.iterdir():
        s3_client().upload_file(str(path), split_s3(bucket)[0], f"photos/{path.name}")
    (folder / "00000.tar").unlink()
    assert len(report(folder).thumbnails) == 3
    monkeypatch.chdir(tmp_path)
    assert main(["report", f"{bucket}/photos"]) == 0
    assert len(Page((tmp_path / "photos-report.html").read_text()).thumbnails) == 3


def test_status_does_not_call_a_dataset_with_a_lost_tar_finished(tmp_path):
    make_dataset(tmp_path, pictures(12))
    (tmp_path / "00001.tar").unlink()
    status = flowdc.status(tmp_path)
    assert not status.finished and "00001.tar is missing" in str(status)


def test_wrong_calls_get_a_message(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "not a FLOW-DC dataset" in capsys.readouterr().err
    make_dataset(tmp_path, pictures(1))
    for output in ("dataset.json", "nowhere/page.html"):
        assert main(["report", str(tmp_path), "-o", str(tmp_path / output)]) == 2
        assert "must name an .html file" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "page.html")]) == 0
    assert "Stored 1" in Page((tmp_path / "page.html").read_text()).text()


def test_the_timeline_leaves_out_pauses():
    timeline = Timeline([(1000, 1004), (100, 103), (101, 102), (102, 106)])
    assert (timeline.seconds, timeline.step) == (10, 0.5)
    assert np.flatnonzero(timeline.rate_of([100, 1000.2, 1004])).tolist() == [0, 12, 19]


@given(st.lists(st.tuples(st.floats(0, 1e6), st.floats(0, 1e4)), min_size=1))
def test_binning_conserves_events_and_areas(tasks):
    spans = [(start, start + length) for start, length in tasks]
    timeline = Timeline(spans)
    assert timeline.rate_of(np.ravel(spans)).sum() * timeline.step == pytest.approx(2 * len(spans))
    area = timeline.mean_of(*np.transpose(spans), [3] * len(spans)).sum() * timeline.step
    assert area == pytest.approx(3 * sum(length for _, length in tasks), abs=1e-3)


def host_report(series, active):
    states = {"startup": active}
    return {"requests": 7, "refusals": 1, "started_at": 100, "series": series, "states": states}


def test_waiting_for_a_lease_is_not_charted_as_work():
    host = HostActivity("example.org", Counter(ok=1), Timeline([(100, 103)]))
    host.add(host_report([[2.5, 9, 8, "startup"], [3, 9, 6, "startup"]], active=1))
    assert host.goodput.tolist() == [0, 0, 0, 0, 8, 6]


def test_tasks_side_by_side_add_up_their_rates():
    timeline = Timeline([(100, 103)])
    host = HostActivity("example.org", Counter(ok=1), timeline)
    series = [[1, None, 5, "startup"], [2, 12, 10, "probe_bw"]]
    for _ in range(2):
        host.add(host_report(series, active=2))
    assert (host.requests, host.refusals) == (14, 2)
    assert host.goodput.tolist() == [10, 10, 20, 20, 0, 0]
    assert host.pace.tolist() == [0, 0, 24, 24, 0, 0]
    assert host.states() == ["startup"] * 2 + ["probe_bw"] * 2 + [None] * 2


def test_countless_hosts_fit_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(counting, "_HOSTS_KEPT", 100)
    counts = counting.OutcomeCounts(Timeline([(0, 1)]), [])

    def add_shard(number):
        hosts = ["large.example"] * 10 + [f"{number}-{row}.example" for row in range(190)]
        same = {
            "row": 0,
            "reason": "ok",
            "class_id": -1,
            "fetched_at": 0,
            "size": 1,
            "url": "",
            "error_message": "",
        }
        counts.add(pa.Table.from_pylist([{"host": host, **same} for host in hosts]))

    add_shard(0)
    tracemalloc.start()
    for number in range(1, 100):
        add_shard(number)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000  # all 19,000 hosts would take 6 MB
    assert counts.stored == 20_000 and counts.forgot_hosts
    assert counts.largest_hosts(1) == {"large.example": {"ok": 1000}}


def test_reasons_and_fields_of_a_later_release_are_shown_or_ignored(tmp_path, capsys):
    make_dataset(tmp_path, [image_bytes(), None])
    ledger = pq.read_table(tmp_path / "00000.parquet")
    ledger = ledger.drop_columns("reason").append_column("reason", [["ok", "eaten"]])
    pq.write_table(ledger.append_column("appetite", [[1, 2]]), tmp_path / "00000.parquet")
    summary = json.loads((tmp_path / "00000_stats.json").read_bytes())
    host = host_report([[1, 9, 8, "grazing", "extra"]], active=1) | {"appetite": 1}
    summary |= {"failures": {"eaten": 1}, "standing": None, "appetite": 3}
    summary["hosts"] = {"127.0.0.1": host}
    (tmp_path / "00000_stats.json").write_text(json.dumps(summary))
    assert "eaten other 1 50.0%" in report(tmp_path).text("failures")
    assert main(["status", str(tmp_path)]) == 0
    assert "1 other (eaten)" in capsys.readouterr().out


@pytest.mark.slow
def test_it_describes_the_data(tmp_path):
    items = [picture(n) for n in range(12)] + [picture(0, (100, 75)), picture(0, (120, 90))]
    captions = [f"<b>caption {n}</b>" for n in range(len(items))]
    folder = make_dataset(tmp_path / "out", items, captions=captions, chunk_size=5)
    page = report(folder)
    assert "<b>caption 3</b>" in page.text("samples")
    assert "Short side 75 px median 150 px 150 px" in page.text("sizes")
    assert page.text("columns") == page.text("twins") == ""
    scores = {"row": range(13), "<score>": [n / 4 for n in range(13)], "kind": ["<i>"] * 13}
    annotate(folder, table=pa.table(scores | {"vector": [[1.0]] * 13}), on="row")
    annotate(folder, images=True)
    page = report(folder)
    assert "0 median 1.5 3 1 without a value" in page.text("columns")
    assert "Lowest 0 0.25 0.5 0.75 1 Highest 2 2.25 2.5 2.75 3" in page.text("columns")
    assert "<i> 100%" in page.text("columns") and "score" not in page.tags
    assert "3 samples in 1 group" in page.text("twins")
    assert len(page.thumbnails) == 14 + 10 + 3
