"""A worker that has nothing but vine_worker."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from PIL import Image

import flowdc
from flowdc.store import open_store
from tests.support.programs import need_program
from tests.support.storage_runs import (
    PhotoHost,
    make_certificate,
    manager,
    need_taskvine,
    run,
    started,
    worker_flags,
)


def hiding(*folders):
    """A prefix that runs a command with an empty disk mounted over each of these folders."""
    unshare = [need_program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system allows no user namespaces")
    script = (
        'until [ "$1" = -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
    )
    return [*unshare, "sh", "-c", script, "sh", *sorted(set(folders), reverse=True), "--"]


def test_a_bare_worker_fetches_over_https_resizes_and_uploads(minio, bucket, tmp_path, monkeypatch):
    office, node = tmp_path / "office", tmp_path / "node"
    office.mkdir()
    node.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(office / "cache"))
    checkout = Path(flowdc.__file__).parent.parent
    bare = hiding(office, checkout, Path(sys.prefix), Path(sys.base_prefix))
    for needed in (sys.executable, flowdc.__file__):
        run(*bare, "test", "-e", needed, status=1)
    variables = minio.environment | {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}
    vine_worker = shutil.copy(need_taskvine(), node)
    certificate, out = make_certificate(office), office / "out"

    with PhotoHost(certificate) as host:
        options = ["--ca-file", certificate, "--image-size=8", "--upload", bucket]
        with manager(out, *host.arguments(office, 20, 5), *options) as (process, port):
            password = shutil.copy(out / ".flowdc" / "password", node)
            flags = worker_flags(password, node / "workspace", port)
            with started(*bare, vine_worker, *flags, env=variables, cwd=node):
                assert process.wait(200) == 0

    assert "with 20 samples" in run("flowdc", "verify", bucket)
    assert not list((out / ".flowdc" / "logs").glob("0*.log"))  # no task crashed or sent a tar back
    with tarfile.open(fileobj=io.BytesIO(open_store(bucket).read("00000.tar"))) as tar:
        photo = next(member for member in tar if member.name.endswith(".jpg"))
        assert 8 in Image.open(tar.extractfile(photo)).size
    assert len(list(office.glob("cache/flowdc/*.tar.gz"))) == 1
    shutil.rmtree(office / "cache")
    shutil.rmtree(node)
