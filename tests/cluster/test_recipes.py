"""examples/clusters, with real TaskVine. Scripts here stand in for SLURM's commands."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.programs import free_port, need_program
from tests.support.storage import install_script
from tests.support.storage_runs import PhotoHost, manager, need_taskvine, run, started

RECIPES = Path(__file__).parents[2] / "examples" / "clusters"


@pytest.fixture
def arguments(tmp_path):
    """A manager's arguments. After the test, its dataset must be whole."""
    need_taskvine()
    with PhotoHost() as host:
        yield [*host.arguments(tmp_path, 5, 5), "--worker-env=installed"]
    assert "with 5 samples" in run("flowdc", "verify", tmp_path / "out")


def test_slurm_runs_a_download_as_one_job(arguments, tmp_path, monkeypatch):
    shutil.copytree(RECIPES / "slurm", tmp_path, dirs_exist_ok=True)
    job = "SLURM_JOB_ID=1 SLURM_CPUS_PER_TASK=2 SLURM_MEM_PER_NODE=3072"
    sbatch = f'shift 2; {job} bash "$@" >worker.log 2>&1 & echo "$!;cluster"'
    install_script(tmp_path, "sbatch", sbatch, monkeypatch)
    install_script(tmp_path, "scancel", 'kill "$1" && touch cancelled', monkeypatch)
    for name, value in {
        "MANAGER_HOST": "127.0.0.1",
        "PORT": free_port(),
        "TMPDIR": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))

    with started("bash", "download.sbatch", *arguments, "--task-disk=100MB", cwd=tmp_path) as job:
        assert job.wait(120) == 0

    assert (tmp_path / "cancelled").exists()
    assert not list(tmp_path.glob("flowdc-password*"))


def test_htcondors_job_runs_in_a_folder_with_only_the_password(arguments, tmp_path):
    recipe = (RECIPES / "htcondor" / "workers.submit").read_text().replace("\\\n", "")
    macros = dict(re.findall(r"^(\w+) *= (.*)", recipe, re.MULTILINE))
    (scratch := tmp_path / "scratch").mkdir()
    with manager(tmp_path / "out", *arguments) as (process, port):
        shutil.copy(tmp_path / "out" / ".flowdc" / "password", scratch)
        macros |= {"host": "127.0.0.1", "port": port, "password": "password"}
        flags = re.sub(r"\$\w*\((\w+).*?\)", lambda use: macros[use[1]], macros["arguments"])
        with started(need_taskvine(), *shlex.split(flags.strip('"')), cwd=scratch):
            assert process.wait(120) == 0


def test_vine_factory_supplies_workers(arguments, tmp_path, monkeypatch):
    need_program("vine_factory")
    monkeypatch.setenv("WORKERS", "1")
    with manager(tmp_path / "out", *arguments) as (process, port):
        recipe = [RECIPES / "vine_factory" / "workers.sh", "local", "127.0.0.1", port]
        password = tmp_path / "out" / ".flowdc" / "password"
        with started(*recipe, password, cwd=tmp_path) as factory:
            assert process.wait(120) == 0
            factory.terminate()  # it stops its workers
            factory.wait(60)
