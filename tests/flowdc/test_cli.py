import sys

import pytest

from tests.support.runs import LOCAL, run, write_manifest


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.csv -o out", "missing.csv"),
        ("manifest.parquet -o out --label-col species", "species"),
        ("manifest.parquet -o out --config typo.yaml", '"timeout"'),
        ("manifest.parquet -o typo.yaml/out", "Cannot write"),
        ("manifest.parquet -o s3://bucket/x", "--upload"),
        ("manifest.parquet", "-o OUT"),
        ("--image_size 256 manifest.parquet -o out", "Did you mean --image-size?"),
        ("manifest.parquet -o out --url-col a --url-col url", "--url-col is given twice"),
        ("manifest.parquet -o out --allow-source nowhere", "nowhere is no folder"),
    ],
)
def test_bad_input_gets_one_message(origin, tmp_path, words, message):
    write_manifest(tmp_path, origin.photo_urls(1))
    (tmp_path / "typo.yaml").write_text("timeuot: 3")
    result = run(*LOCAL, *words.split(), "--allow-private", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), origin.requests) == (2, 1, [])
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_config_can_hold_the_whole_job_and_local_modules_do_not_interfere(origin, tmp_path):
    write_manifest(tmp_path, origin.photo_urls(1))
    (tmp_path / "job.yaml").write_text("manifest: manifest.parquet\noutput: o\nallow_private: true")
    (tmp_path / "uvloop.py").write_text("raise SystemExit(9)")
    assert run(*LOCAL, "--config", "job.yaml", cwd=tmp_path).returncode == 0
    assert (tmp_path / "o/00000.tar").exists()


def test_verbose_shows_the_log_that_every_run_keeps(origin, tmp_path):
    manifest = write_manifest(tmp_path, origin.photo_urls(1))
    loud, plain = (
        run(*LOCAL, manifest, "-o", tmp_path / name, "--allow-private", *flags)
        for name, flags in [("loud", ["--verbose"]), ("plain", [])]
    )
    assert " flowdc.manager." in loud.stderr and " flowdc." not in plain.stderr
    assert (tmp_path / "plain/.flowdc/logs/manager.log").read_text()


@pytest.mark.parametrize("words", [["--help"], ["download", "--help"]])
def test_help_imports_nothing_heavy(words):
    result = run(sys.executable, "-X", "importtime", "-m", "flowdc", *words)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "flowdc.cli" in imported
    assert not imported & {"aiohttp", "boto3", "numpy", "pandas", "pyarrow", "pydantic", "torch"}


def test_a_download_imports_no_more_than_it_needs(origin, tmp_path):
    manifest = write_manifest(tmp_path, origin.photo_urls(1))
    words = ["download", manifest, "-o", tmp_path / "out", "--allow-private"]
    result = run(sys.executable, "-X", "importtime", "-m", "flowdc", *words)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "flowdc.manager.run" in imported
    assert not imported & {"aiohttp", "boto3", "jinja2", "pandas.core", "PIL"}


def test_quiet_says_nothing_of_what_bounded_the_run(origin, tmp_path):
    manifest = write_manifest(tmp_path, origin.photo_urls(12))
    flags = ["--allow-private", "--max-rate", "*=6"]
    assert "Bound by" in run(*LOCAL, manifest, "-o", tmp_path / "loud", *flags).stdout
    quiet = run(*LOCAL, manifest, "-o", tmp_path / "quiet", *flags, "--quiet")
    assert "Finished" in quiet.stdout and "Bound by" not in quiet.stdout + quiet.stderr
