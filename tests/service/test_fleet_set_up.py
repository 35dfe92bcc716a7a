"""A fleet's jobs, and who trusts whom in it."""

import json
import secrets

import pytest
from bucket_harness import NEXT_KEYS
from e2b import Sandbox
from fleet_harness import NODES, derive
from service_harness import HERE, TIMEOUT, free_ports, wait_for


def test_nodes_run_where_the_survey_found_kvm_and_lists_span_them(service, create_on):
    assert set(service.nomad.addresses()) == set(NODES)
    made = [create_on(node, metadata={"n": node}).sandbox_id for node in "aba"]
    pages, found = Sandbox.list(limit=2), []
    while pages.has_next:
        found.append([item.sandbox_id for item in pages.next_items()])
    assert found == [[made[2], made[1]], [made[0]]]
    listed = service("GET", "/v2/sandboxes", params={"metadata": "n=b"}).json()
    assert [item["sandboxID"] for item in listed] == [made[1]]
    for name in ("a" * 20, "../fleet", made[0][:6] + "a" * 14):
        assert service("GET", f"/sandboxes/{name.replace('/', '%2F')}").status_code == 404


def test_nodes_and_gateways_accept_only_each_other(service):
    address, machine = service.nomad.addresses()["a"], service.machine
    assert service.ask_node(address, "GET", "/health")[0] == 200
    assert service.ask_node(address, "GET", "/v2/sandboxes")[0] == 403
    assert service.ask_node(address, "GET", "/status", "0" * 64)[0] == 403
    assert service.ask_node(address, "GET", "/status", derive("key callers"))[0] == 200
    assert service("GET", "/status", headers={"Wick-Fleet-Errand": "1"}).status_code == 501

    # A registry of the test's own lists a TLS server that lacks the key.
    impostor, registry = free_ports(2)
    listing = json.dumps([{"Address": "127.0.0.1", "Port": impostor}])
    answer = f"HTTP/1.0 200 OK\r\nX-Nomad-Index: 1\r\n\r\n{listing}"
    machine.sh("cat >listing", answer.encode())
    said = machine.sh(f"""
        /usr/bin/python3 {HERE}/echo_server.py {impostor} identity >heard 2>&1 & pids=$!
        socat TCP-LISTEN:{registry},bind=127.0.0.1,fork,reuseaddr \\
            SYSTEM:'sed -n /^.$/q; cat listing' >/dev/null 2>&1 & pids="$pids $!"
        until grep -qs listening heard; do sleep 0.1; done
        NOMAD_ADDR=http://127.0.0.1:{registry} wick gateway --listen 127.0.0.1:0 >said 2>&1 &
        until grep -qs '"event":"node"' said; do sleep 0.1; done
        kill $pids $!; cat said heard""")
    assert f"the node at 127.0.0.1:{impostor} does not answer: it did not prove" in said
    assert "/status" not in said


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("WICK_MASTER_KEY_FILE=identity wick gateway", "the master key is another"),
        ("WICK_MASTER_KEY_FILE= wick gateway", "one master key"),
        ("WICK_BUCKET=s3://fleet wick gateway", "WICK_BUCKET is missing or invalid"),
        ("WICK_BUCKET=$WICK_BUCKET-not wick gateway", "NoSuchBucket; create the bucket"),
        ("WICK_BUCKET=$WICK_BUCKET/prod wick gateway", "with no prefix after it"),
        ("AWS_SECRET_ACCESS_KEY=wrong wick gateway", "403 SignatureDoesNotMatch"),
        ("wick serve --node c", "give --domain"),
        ("wick serve --node 'c d' --domain d", "--node 'c d' is invalid"),
        (
            "WICK_HOME=used; WICK_BUCKET= wick key add; wick serve --node c --domain d",
            "served outside a fleet",
        ),
        ("WICK_HOME=joined wick serve", "a fleet node's"),
        (
            "WICK_HOME=joined WICK_BUCKET=$WICK_BUCKET-other wick serve --node c --domain d",
            "another fleet",
        ),
    ],
)
def test_a_wrong_set_up_is_refused(service, command, wanted):
    service.bucket.curl("", "-XPUT", name="fleet-other")
    service.machine.sh("mkdir -p joined/service; cp home-a/service/node.json joined/service")
    done = service.machine.run(f"{command} --listen 127.0.0.1:0")
    assert (done.returncode, wanted in done.stderr) == (125, True), done


def test_rotating_the_buckets_key_restarts_nothing(service, create_on):
    def processes():
        return [service.pid, *map(service.pid_of, NODES)]

    def keys_in_use():
        service.bucket.access_keys.clear()
        service("GET", "/v2/sandboxes").raise_for_status()  # for which each node reads the bucket
        assert service("GET", "/v2/sandboxes", f"e2b_{secrets.token_hex(20)}").status_code == 401
        return service.bucket.access_keys

    before, sandbox = processes(), create_on("a")
    service.put_variables(**NEXT_KEYS)
    wait_for(lambda: keys_in_use() == {NEXT_KEYS["AWS_ACCESS_KEY_ID"]}, "the new key")
    sandbox.pause(request_timeout=TIMEOUT)
    assert sandbox.connect().is_running()
    assert processes() == before
    for job in ("wick-node", "wick-gateway"):
        for allocation in service.nomad.allocations(job):
            assert [task["Restarts"] for task in allocation["TaskStates"].values()] == [0]


def test_a_job_gets_its_secrets_and_items_only_as_its_own_user(service):
    machine, odd = service.machine, 'it\'s $(id) \\ "odd"'
    script = f"""#!/bin/sh
        /usr/bin/stat -c "$(/usr/bin/id -un) %U %a" secrets; printf '%s\\n' "$PATH $ODD"
        exec {machine.folder}/bin/wick "$@\""""
    machine.sh("cat >telling-wick; chmod 755 telling-wick", script.encode())
    service.bucket.put(old := f"chunks/2/{'0' * 64}", b"garbage")
    service.put_variables(PATH="/nowhere", ODD=odd)
    try:
        service.nomad.submit("sweep", user="daemon", wick=f"{machine.folder}/telling-wick")
        service.nomad("job", "periodic", "force", "-detach", "wick-sweep")
        wait_for(lambda: not service.bucket.keys(old), "the sweep")
    finally:
        service.put_variables()
    said = machine.sh("cat [abf]/alloc/*/alloc/logs/sweep.stdout.0")
    assert f"daemon root 750\n/nowhere {odd}\n" in said
