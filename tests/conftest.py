import gc
import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support.minio import Minio
from tests.support.origin import Origin

# Nothing may call out, and the commands under test are those of this interpreter.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    PATH=os.path.dirname(sys.executable)
    + os.pathsep
    + os.environ["PATH"]
    + os.pathsep
    + "/usr/sbin",
)
for variable in list(os.environ):
    if variable.lower() in ("http_proxy", "https_proxy", "all_proxy"):
        del os.environ[variable]

# Many container images turn the bytecode cache off. Each of the thousands of processes that the
# tests start would then compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Idle threads of torch and numpy would spin, on cores that other tests need.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"demo", "minio", "origin"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of torch and pandas


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """Downloads share a fork server only while the environment stays the same."""
    os.environ["PYTEST_CURRENT_TEST"] = ""


pytest_fixture_setup = pytest_pyfunc_call


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Exports are noted in the user's state folder, which tests must leave alone."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def bucket(minio, monkeypatch):
    """The s3:// URL of an empty bucket, with its credentials in the environment."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return minio.new_bucket()


@pytest.fixture
def demo(tmp_path_factory):
    """A copy of what `flowdc demo` makes, with what it printed beside it in printed.txt.

    The demo runs once for all of pytest's processes, and without torch.
    """
    shared = tmp_path_factory.getbasetemp()
    made = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "the-demo"
    script = "import sys; sys.modules['torch'] = None; from flowdc.cli import main; exit(main())"
    with FileLock(made.with_suffix(".lock")):
        if not made.exists():
            draft = tmp_path_factory.mktemp("draft")
            printed = subprocess.check_output([sys.executable, "-c", script, "demo"], cwd=draft)
            (draft / "printed.txt").write_bytes(printed)
            shutil.copytree(draft, made)
    return shutil.copytree(made, tmp_path_factory.mktemp("demo") / "copy") / "flowdc-demo"


@pytest.fixture
def origin():
    with Origin() as host:
        yield host
