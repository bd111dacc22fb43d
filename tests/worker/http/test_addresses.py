import pytest

from flowdc.format.outcomes import Rejected
from flowdc.worker.http.addresses import objection, permitted

PRIVATE = ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "100.64.0.1", "0.0.0.0"]
PRIVATE += ["224.0.0.1", "::1", "::", "fc00::1", "fec0::1", "ff02::1"]
PRIVATE += ["::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"]
LINK_LOCAL = ["169.254.1.1", "fe80::1", "fe80::1%eth0", "::ffff:169.254.1.1", "fd00:ec2::1"]
LINK_LOCAL += ["168.63.129.16", "::ffff:168.63.129.16", "100.100.100.200", "fd20:ce::254"]


@pytest.mark.parametrize("address", PRIVATE)
def test_private_addresses_need_permission(address):
    assert objection(address, allow_private=False) == "private_address"
    assert objection(address, allow_private=True) is None


@pytest.mark.parametrize("address", LINK_LOCAL)
def test_link_local_addresses_are_never_allowed(address):
    assert objection(address, allow_private=True) == "link_local"


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800::1", "::ffff:93.184.215.14"])
def test_public_addresses(address):
    assert objection(address, allow_private=False) is None


def test_only_permitted_addresses_are_given_out():
    assert permitted(["10.0.0.1", "93.184.215.14"], allow_private=False) == ["93.184.215.14"]
    with pytest.raises(Rejected, match="private_address"):
        permitted(["10.0.0.1"], allow_private=False)
