import pytest

from flowdc.errors import InputError
from flowdc.manager.engines.vine_advice import check_version, explain_rejection
from flowdc.manager.engines.vine_log import VineLogs
from flowdc.settings import Settings


def test_versions_are_compared_as_numbers():
    for version in ("7.15.5", "7.17.1 FINAL", "7.100.0", "8.0.0"):
        check_version(version)
    with pytest.raises(InputError, match=r"7\.9\.9 is too old.*ndcctools>=7\.15\.5"):
        check_version("7.9.9")


def test_a_worker_of_another_version_is_named_once_with_the_remedy(tmp_path):
    log = tmp_path / "debug"
    logs = VineLogs(tmp_path)
    assert list(logs.new_rejections()) == []
    line = "vine: rejecting worker (10.0.0.7:{}) as it uses protocol 13. The manager is using 12.\n"
    log.write_text(line.format(1) + line.format(2))
    [rejection] = logs.new_rejections()
    said = explain_rejection(rejection, "7.16.4", Settings())
    assert "10.0.0.7" in said
    assert "ndcctools=7.16.4" in said


def test_a_full_log_starts_afresh_and_is_still_followed(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdc.manager.engines.vine_log._MAX_BYTES", 100)
    logs = VineLogs(tmp_path)
    with (tmp_path / "debug").open("ab", buffering=0) as log:
        log.write(b"alive\n" * 50)
        assert not list(logs.new_rejections())
        logs.trim()
        log.write(b"worker 10.0.0.7:1 presented the wrong password\n")

    assert (tmp_path / "debug").stat().st_size < 100
    assert [rejection.address for rejection in logs.new_rejections()] == ["10.0.0.7"]
