"""The audit in whole runs."""

import asyncio
import shutil

import pytest

import flowdc
from flowdc.manager.stages import audit, order
from flowdc.manager.stages.suspects import Review, review
from tests.support.datasets import tar_members
from tests.support.origin import Origin, photo, reply
from tests.support.runs import LOCAL_WORKERS, Site, assert_all_photos, download

GONE, STAND_IN, TWIN = reply(404), reply(200, photo("unavailable")), reply(200, photo("twin"))


class Host(Origin):
    """`now` has the answers that differ from a row's photo, and `unknown` that of other URLs."""

    def __init__(self):
        super().__init__()
        self.now, self.unknown = {}, GONE

    def _answer(self, target):
        usual = super()._answer(target)
        name = target.removeprefix("/photo/").removesuffix(".jpg")
        if name.isdigit() and int(name) < 1000:
            return self.now.get(int(name), usual)
        return usual if target == "/robots.txt" else self.unknown


@pytest.fixture
def host():
    with Host() as made:
        yield made


def fetch(host, count, folder, **options):
    download(host.photo_urls(count), folder, **options)
    return flowdc.status(folder)


def fetch_unaudited(host, count, folder, monkeypatch, **options):
    """As the releases before the audit did."""
    with monkeypatch.context() as patch:
        patch.setattr(order, "open_audit", lambda *_, **__: None)
        return fetch(host, count, folder, keep_placeholders=True, **options)


def items(folder):
    assert flowdc.verify(folder).ok
    return {int(n[:12]): body for n, body in tar_members(folder).items() if n.endswith(".jpg")}


def test_true_failures_are_sampled_once_and_an_update_audits_only_its_own(host, tmp_path):
    host.now = dict.fromkeys(range(0, 620, 2), GONE)
    status = fetch(host, 600, tmp_path)
    asked = status.audit.failures_asked
    assert status.finished and status.reasons == {"not_found": 300} and 50 < asked <= 100
    sentence = f"Asked {asked} of 300 failures again; none recovered."
    assert sentence in str(status) and sentence in flowdc.report(tmp_path).read_text()
    assert len(list(tmp_path.glob("*.parquet"))) == 1  # the confirmations are not kept
    host.seen.clear()
    assert fetch(host, 600, tmp_path) == status and not host.seen
    assert fetch(host, 620, tmp_path, update=True).audit.failures_asked == asked + 10
    assert not any(host.seen[f"/photo/{row}.jpg"] for row in range(0, 600, 2))


def test_a_run_that_dies_before_its_audit_is_unfinished_and_the_next_recovers_the_rows(
    host, tmp_path, monkeypatch
):
    host.now = dict.fromkeys(range(50, 250), GONE)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(audit, "review", lambda *_: 1 / 0)
        fetch(host, 300, tmp_path, chunk_size=100)
    status = flowdc.status(tmp_path)
    assert (status.finished, status.pending) == (False, 0) and "provisional" in str(status)
    host.now = {}
    assert "200 of 200 failures again; 200 recovered" in str(
        fetch(host, 300, tmp_path, chunk_size=100)
    )
    assert_all_photos(tmp_path, 300)


def test_retry_failed_mends_an_old_dataset_also_after_a_kill(host, tmp_path, monkeypatch):
    host.now = dict.fromkeys(range(20), STAND_IN) | dict.fromkeys(range(20, 30), GONE)
    host.now |= dict.fromkeys(range(30, 36), TWIN)
    assert fetch_unaudited(host, 60, tmp_path, monkeypatch, chunk_size=30).finished
    host.seen.clear()
    assert fetch(host, 60, tmp_path, chunk_size=30).finished and not host.seen

    host.unknown = STAND_IN
    host.now = dict.fromkeys([0, 1, 2, 30], STAND_IN) | {3: GONE, 31: GONE}
    host.now |= dict.fromkeys(range(32, 36), TWIN)
    for step in ("order.end_audit", "rewrites._rewritten"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(f"flowdc.manager.stages.{step}", lambda *_, **__: 1 / 0)
            fetch(host, 60, tmp_path, chunk_size=30, retry_failed=True)
        assert not flowdc.status(tmp_path).finished and not flowdc.verify(tmp_path).damaged
    status = fetch(host, 60, tmp_path, chunk_size=30)
    assert status.finished and status.reasons == {"placeholder": 3, "not_found": 1}
    assert (status.audit.recovered, status.audit.stand_ins) == (10, 20)
    assert items(tmp_path) == {
        row: photo("twin" if 30 <= row < 36 else row) for row in range(4, 60)
    }


@pytest.mark.parametrize(("served", "is_slow"), [(40, False), (5, True)])
def test_only_a_host_that_served_next_to_nothing_is_asked_slowly(
    host, tmp_path, monkeypatch, served, is_slow
):
    def review_without_asking(*arguments):
        reviews.append(review(*arguments))
        return Review()

    host.now, reviews = dict.fromkeys(range(served, 100), GONE), []
    monkeypatch.setattr(audit, "review", review_without_asking)
    fetch(host, 100, tmp_path)
    assert [bool(found.slow_hosts) for found in reviews] == [is_slow]


def test_true_twins_are_stored_once_without_a_rewrite(host, tmp_path):
    host.now = dict.fromkeys(range(0, 40, 4), TWIN)
    status = fetch(host, 40, tmp_path)
    assert "Asked 10 of 10 repeated items again; all stay." in str(status)
    assert items(tmp_path) == {row: photo(row if row % 4 else "twin") for row in range(40)}
    assert [path.name for path in tmp_path.glob("*.tar")] == ["00000.tar"]


def test_a_placeholder_that_no_task_and_no_batch_sees_twice_is_found(host, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "BATCH_ROWS", 10)
    host.unknown, host.now = STAND_IN, dict.fromkeys([5, 15, 25], STAND_IN)
    status = fetch(host, 30, tmp_path, chunk_size=10, grouping="standard")
    assert status.finished and status.reasons == {"placeholder": 3}
    assert items(tmp_path) == {row: photo(row) for row in range(30) if row % 10 != 5}


@pytest.mark.slow
def test_a_cluster_takes_an_uploaded_placeholder_out(host, tmp_path, bucket):
    host.unknown, host.now = STAND_IN, {1: GONE, 4: STAND_IN, 14: STAND_IN}
    with Site(tmp_path, host.photo_urls(20)) as site:
        site.finish(LOCAL_WORKERS, "--upload", bucket, "--chunk-size=10", "--grouping=standard")
    status = flowdc.status(bucket)
    assert status.finished and status.reasons == {"placeholder": 2, "not_found": 1}
    assert status.audit.stand_ins == 2 and flowdc.verify(bucket).samples == 17


def test_a_task_uploads_no_copy_of_a_placeholder_that_it_has_found(host, tmp_path):
    host.unknown, host.now = STAND_IN, dict.fromkeys([4, 9, 14], STAND_IN)
    (there := tmp_path / "there").mkdir()
    upload = {"upload": str(there), "upload_command": "cp {file} {url}"}
    status = fetch(host, 20, tmp_path / "out", **upload)
    assert status.finished and status.reasons == {"placeholder": 3}
    assert items(there) == {row: photo(row) for row in range(20) if row not in host.now}


def test_a_stand_in_out_of_reach_keeps_the_run_unfinished_until_its_tar_is_back(host, tmp_path):
    host.unknown, host.now = STAND_IN, {4: STAND_IN, 14: STAND_IN}
    (there := tmp_path / "there").mkdir()
    out, upload = tmp_path / "out", {"upload": str(there), "upload_command": "cp {file} {url}"}
    options = upload | {"chunk_size": 10, "grouping": "standard"}
    with pytest.raises(flowdc.DatasetError, match=r"Copy .*there/.*\.tar into"):
        fetch(host, 20, out, **options)
    assert not flowdc.status(out).finished
    for tar in there.glob("*.tar"):
        shutil.copy(tar, out)
    assert fetch(host, 20, out, **options).reasons == {"placeholder": 2}
    assert flowdc.status(out).finished and flowdc.verify(there).samples == 18


def test_the_audit_does_not_wait_for_a_host_that_stays_silent(host, tmp_path, monkeypatch):
    async def silence(writer):
        await asyncio.sleep(600)

    host.now = {3: silence, 4: GONE}
    fetch_unaudited(host, 10, tmp_path, monkeypatch, timeout=0.3, retries=0)
    monkeypatch.setattr(audit, "_LEAST_PATIENCE", 0.3)
    status = fetch(host, 10, tmp_path, timeout=600, retry_failed=["tls_error"])
    assert status.finished and status.reasons == {"no_answer": 1, "not_found": 1}
