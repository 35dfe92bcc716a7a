"""On loopback, a web page that has made its name lead here gets nothing."""

import httpx
import pytest
from service_harness import KEY, TIMEOUT

FOREIGN = ["rebound.example", "rebound.example:3000", "localhost.example", "notlocalhost"]
FOREIGN += ["127.0.0.1.example", f"8000-{'a' * 20}.rebound.example"]
OWN = ["localhost", "LocalHost.:1", "a.localhost:3000", "127.0.0.1:8080", "[::1]:3000"]


def served(client, hosts):
    return [host for host in hosts if client.get("/metrics", headers={"Host": host}).is_success]


def test_a_foreign_host_is_refused_with_and_without_a_key(service):
    assert served(service.http, FOREIGN + OWN) == OWN
    for host in FOREIGN:
        reply = service("GET", "/v2/sandboxes", KEY, {"Host": host})
        assert (reply.status_code, "--allow-host" in reply.text) == (403, True)


@pytest.mark.alone
def test_the_domain_a_proxys_name_and_the_certificates_are_served(service):
    options = "--domain boxes.test:443 --allow-host proxy.test --tls-cert roots --tls-key key"
    service.start(*options.split())
    named = ["boxes.test", "api.boxes.test", "proxy.test:443", "a.proxy.test", "host.wick.internal"]
    url = f"https://{service.address}"
    with httpx.Client(base_url=url, verify=False, trust_env=False, timeout=TIMEOUT) as client:
        assert served(client, [*named, *FOREIGN, "myproxy.test", "test"]) == named
