"""Rows that are s3:// URLs: from MinIO, and from a scripted host where MinIO cannot misbehave."""

import json
import os

import pyarrow.parquet as pq
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import flowdc
from flowdc.storage.s3_client import current_keys, s3_client, split_s3
from flowdc.worker.sources.signing import Keys, signed
from tests.support.datasets import tar_members
from tests.support.origin import photo, reply
from tests.support.runs import LOCAL_WORKERS, Site, assert_all_photos, download, run_flowdc

KEYS = ["set/cat/0.jpg", "set/owl/1 +%20é#?.jpg", "set/owl/2~(a)=b&amp;c.jpg"]


@pytest.fixture
def urls(bucket):
    for number, key in enumerate([*KEYS, "set-private/3.jpg"]):
        s3_client().put_object(Bucket=split_s3(bucket)[0], Key=key, Body=photo(number))
    return [f"{bucket}/{key}" for key in KEYS]


@pytest.fixture
def log_in(origin, tmp_path, monkeypatch):
    """Makes `origin` the endpoint. Calling it writes a key, as a login tool does."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", origin.url)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    profile = "[default]\naws_access_key_id={}\naws_secret_access_key=s\naws_session_token=t\n"
    return lambda key: file.write_text(profile.format(key))


def answering(origin, count, refusal):
    """`refusal(headers)` gives None for the photo."""
    origin.answer_to = lambda request: refusal(request.headers)
    return [f"s3://bucket/photo/{number}.jpg" for number in range(count)]


def error(status, code, *headers):
    return reply(status, f"<Error><Code>{code}</Code></Error>".encode(), *headers)


def test_a_prefix_becomes_a_dataset(bucket, urls, tmp_path):
    run_flowdc("manifest", "files", f"{bucket}/set", "-o", manifest := tmp_path / "m.parquet")
    assert pq.read_table(manifest).to_pydict() == {"url": urls, "label": ["cat", "owl", "owl"]}
    with pytest.raises(flowdc.InputError, match=f"--allow-source {bucket}"):
        flowdc.download(manifest, tmp_path / "out")
    run_flowdc("download", manifest, "-o", tmp_path / "out", "--allow-source", f"{bucket}/set")
    assert_all_photos(tmp_path / "out", 3)


def test_only_the_allowed_prefix_is_read(bucket, urls, tmp_path):
    others = ["set-private/3.jpg", "set/../set-private/3.jpg", "set/none.jpg"]
    rows = [urls[0], *(f"{bucket}/{key}" for key in others)]
    ledger = download(rows, tmp_path, allow_source=[f"{bucket}/set"], allow_private=False)
    assert list(ledger.reason) == ["ok", "source_not_allowed", "source_not_allowed", "not_found"]
    assert photo(3) not in tar_members(tmp_path).values()


def test_taskvine_workers_read_a_bucket_beside_the_web_and_upload(bucket, urls, origin, tmp_path):
    with Site(tmp_path, [*urls, f"{origin.url}/photo/3.jpg"]) as site:
        site.finish(LOCAL_WORKERS, "--allow-source", f"{bucket}/set", "--upload", f"{bucket}/out")
    assert flowdc.verify(f"{bucket}/out").samples == 4
    assert "authorization" not in origin.photo_requests()[0].headers


def test_a_public_bucket_needs_no_credentials(bucket, urls, tmp_path, monkeypatch):
    name = split_s3(bucket)[0]
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement = public | {"Resource": f"arn:aws:s3:::{name}/set/cat/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    s3_client().put_bucket_policy(Bucket=name, Policy=policy)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    ledger = download(urls[:2], tmp_path / "out", allow_source=[bucket])
    assert list(ledger.reason) == ["ok", "forbidden"]
    assert "--requester-pays" in ledger.error_message[1]


@pytest.mark.parametrize("pays", [False, True])
def test_we_pay_only_on_request(origin, log_in, tmp_path, pays):
    log_in("KEY")
    urls = answering(origin, 2, lambda _: None)
    header = ["*=X-Token: for the web"]
    download(
        urls, tmp_path / "out", allow_source=["s3://bucket"], requester_pays=pays, header=header
    )
    assert sorted(origin.seen.elements()) == ["/bucket/photo/0.jpg", "/bucket/photo/1.jpg"]
    for _, headers, _ in origin.requests:
        assert ("x-amz-request-payer" in headers["authorization"]) == pays
        assert "x-token" not in headers


def test_slow_down_and_another_region_cost_no_row(origin, log_in, tmp_path):
    def refusal(headers):
        if "/eu-north-1/s3/" not in headers["authorization"]:
            return error(301, "PermanentRedirect", "x-amz-bucket-region: eu-north-1")
        return error(503, "SlowDown") if len(origin.requests) % 7 == 0 else None

    log_in("KEY")
    download(answering(origin, 20, refusal), tmp_path / "out", allow_source=["s3://bucket"])
    assert_all_photos(tmp_path / "out", 20)


def test_keys_that_are_renewed_during_a_run_are_read(origin, log_in, tmp_path):
    def refusal(headers):
        if len(origin.requests) == 5:
            log_in("SECOND")
        is_old = len(origin.requests) >= 5 and "=FIRST/" in headers["authorization"]
        return error(400, "ExpiredToken") if is_old else None

    log_in("FIRST")
    assert current_keys() == ("FIRST", "s", "t")
    download(answering(origin, 20, refusal), tmp_path / "out", allow_source=["s3://bucket"])
    assert_all_photos(tmp_path / "out", 20)
    assert current_keys() == ("SECOND", "s", "t")


def test_keys_that_stay_expired_blame_no_row(origin, log_in, tmp_path):
    def refusal(headers):
        return error(400, "ExpiredToken") if "=OLD/" in headers["authorization"] else None

    log_in("OLD")
    urls, options = answering(origin, 20, refusal), {"allow_source": ["s3://bucket"]}
    ledger = download(urls, tmp_path / "out", max_wait=1, **options)
    assert set(ledger.reason) == {"no_credentials"} and len(origin.requests) < 10
    log_in("RENEWED")
    download(urls, tmp_path / "out", **options)
    assert_all_photos(tmp_path / "out", 20)


@pytest.mark.parametrize("token", [None, "session/token=="])
def test_our_signature_is_botocores(token):
    path, own = "/bucket/a%20b/%C3%A9~.jpg", {"x-amz-request-payer": "requester"}
    ours = signed(own, "s3.example:9000", path, Keys("id", "secret", token), "eu-west-1", 1.7e9)
    others = {name: value for name, value in ours.items() if name != "Authorization"}
    request = AWSRequest("GET", f"https://s3.example:9000{path}", others)
    request.context["timestamp"] = ours["x-amz-date"]
    signer = S3SigV4Auth(Credentials("id", "secret", token), "s3", "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert ours["Authorization"].endswith(f"Signature={signer.signature(text, request)}")
