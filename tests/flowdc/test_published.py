import pytest

from flowdc.settings.http import HttpOptions
from flowdc.settings.published import (
    LARGE_RUN,
    bandwidth_for,
    contact_request,
    describe_rule,
    explain_status,
    published_rules,
)
from flowdc.urls import parse_url
from flowdc.worker.hosts.policy import policy_for

WIKIMEDIA = "upload.wikimedia.org"


@pytest.mark.parametrize(
    ("flag", "connections"),
    [({}, 2), ({"*": 8}, 2), ({"*": 1}, 1), ({WIKIMEDIA: 8}, 8), ({"*.wikimedia.org": 8}, 8)],
)
def test_only_a_flag_that_names_the_host_loosens_its_rule(flag, connections):
    options = HttpOptions(max_connections=flag)
    assert policy_for(WIKIMEDIA, options).max_connections == connections
    assert bandwidth_for(WIKIMEDIA, options) == 25_000_000 / 8


def test_a_rule_is_described_with_its_source_until_flags_replace_it():
    for host, rule in published_rules().items():
        assert rule.source in describe_rule(host, HttpOptions())
        flags = HttpOptions(max_connections={host: 9}, max_bandwidth={host: 10**9})
        assert describe_rule(host, flags) is None
        assert bandwidth_for(host, flags) == 10**9
    assert describe_rule("inaturalist-open-data.s3.amazonaws.com", HttpOptions()) is None


def test_a_contact_is_asked_for_by_a_large_run_or_a_hosts_rule():
    assert contact_request(LARGE_RUN - 1, ["api.gbif.org"], HttpOptions()) is None
    assert "--contact" in contact_request(LARGE_RUN, [], HttpOptions())
    assert WIKIMEDIA in contact_request(1, [WIKIMEDIA], HttpOptions())
    assert contact_request(LARGE_RUN, [WIKIMEDIA], HttpOptions(contact="me@example.org")) is None


@pytest.mark.parametrize("host", [WIKIMEDIA, "thumb.wikimedia.org"])
def test_wikimedias_400_for_a_thumbnails_width_is_explained(host):
    def said(name, status=400, host=host):
        return explain_status(parse_url(f"https://{host}/thumb/a/ab/A.jpg/{name}"), status)

    assert "330, 500, 960" in said("640px-A.jpg") == said("lossy-page1-800px-A.jpg?a=b")
    assert not (said("500px-A.jpg") or said("640px-A.jpg", 404) or said("64px-A", host="a.test"))
    assert policy_for(host, HttpOptions()).max_connections == 2
