import pytest

from tests.support.origin import Origin, photo, reply
from tests.support.runs import download


@pytest.mark.slow
@pytest.mark.parametrize("says_so", [False, True])
def test_a_token_that_expires_in_mid_run_is_named_and_keeps_its_rows_retryable(tmp_path, says_so):
    challenge = 'WWW-Authenticate: Bearer error="invalid_token", error_description="expired"'
    refusal = reply(401, b"", *[challenge] * says_so)
    answers = {f"/photo/{n}.jpg": [reply(200, photo(n))] * (n < 20) + [refusal] for n in range(99)}
    with Origin(answers) as host:
        urls, header = host.photo_urls(99), "127.0.0.1=Authorization: Bearer "
        ledger = download(urls, tmp_path, header=[header + "old"], max_wait=3600 if says_so else 1)
        assert list(ledger.reason) == ["ok"] * 20 + ["expired"] * 79
        host.answers.clear()
        ledger = download(urls, tmp_path, header=[header + "new"], retry_failed=True)
        assert set(ledger.reason) == {"ok"}


@pytest.mark.slow
def test_private_rows_under_a_good_token_are_not_called_expired(tmp_path):
    with Origin({f"/photo/{row}.jpg": [reply(401)] for row in range(10, 70)}) as host:
        header = ["127.0.0.1=Authorization: Bearer good"]
        ledger = download(host.photo_urls(80), tmp_path, header=header)
    assert list(ledger.reason) == ["ok"] * 10 + ["forbidden"] * 60 + ["ok"] * 10
