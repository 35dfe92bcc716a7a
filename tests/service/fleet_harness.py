"""A fleet on one machine: three Nomad agents with ACLs, and the shipped jobs on them."""

import contextlib
import hashlib
import json
import secrets
import subprocess
from pathlib import Path

import httpx
from bucket_harness import ACCESS_KEY, SECRET_KEY, Bucket
from harness import ROOT
from service_harness import KEY, TIMEOUT, Service, free_ports, wait_for

JOBS = ROOT / "packaging/nomad"
NODES = ("a", "b")
USUAL_OPTIONS = ("--allow", "host.wick.internal")
MASTER_KEY = secrets.token_hex(32)
IN_MEMORY = "/dev/shm/mark"


class ExternalServices:
    """What is outside the machine that has KVM."""

    def __init__(self, tools):
        self.tools = Path(tools).resolve()
        self.bucket = Bucket(self.tools / "weed")
        self.nomad_port, self.second_gateway_port = free_ports(2)
        self.host_options = ["--reach", str(self.bucket.port)]
        for port in (self.nomad_port, self.second_gateway_port):
            self.host_options += ["--publish", str(port)]

    def close(self):
        self.bucket.close()


def derive(words, master_key=MASTER_KEY):
    """A token as docs/formats.md gives it."""
    master = hashlib.blake2b(master_key.encode(), digest_size=32).digest()
    salt = (2).to_bytes(8, "little")
    signing = hashlib.blake2b(key=master, salt=salt, person=b"wick-svc", digest_size=32).digest()
    return hashlib.blake2b(words.encode(), key=signing, digest_size=32).hexdigest()


class Nomad:
    def __init__(self, machine, external):
        self.machine, self.tools, self.links = machine, external.tools, {}
        self.url, self.token = f"http://127.0.0.1:{external.nomad_port}", ""
        self.rpc, serf, *others = free_ports(4)
        self.ports = {"front": {"http": external.nomad_port, "rpc": self.rpc, "serf": serf}}
        self.ports |= {name: {"http": port} for name, port in zip(NODES, others, strict=True)}
        self.http = httpx.Client(
            base_url=f"{self.url}/v1",
            timeout=TIMEOUT,
            trust_env=False,
            params={"namespace": "wick"},
        )
        # Nomad would make a client's folder for root alone, and other users' tasks need to enter.
        machine.sh(f"cp {self.tools}/nomad bin; mkdir -m 711 a b f; chmod 711 .")

    def open(self):
        for name in self.ports:
            self.start_agent(name)
        wait_for(
            lambda: "127.0.0.1" in self.run("operator", "api", "/v1/status/leader").stdout, "Nomad"
        )
        self.token = json.loads(self("acl", "bootstrap", "-json"))["SecretID"]
        self.http.headers["X-Nomad-Token"] = self.token
        self("namespace", "apply", "wick")
        wait_for(lambda: len(self.clients("ready")) == len(self.ports), "the clients")

    def start_agent(self, name):
        """It asks nothing of the world outside."""
        outside = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
        config = {
            "name": name,
            "datacenter": "front" if name == "front" else "back",
            "data_dir": f"{self.machine.folder}/{name[0]}",
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
            "ports": self.ports[name],
            "log_level": "warn",
            "disable_update_check": True,
            "acl": {"enabled": True},
            "consul": dict.fromkeys(
                ("auto_advertise", "server_auto_join", "client_auto_join"), False
            ),
            "server": {"enabled": name == "front", "bootstrap_expect": 1, "heartbeat_grace": "30s"},
            "client": {
                "enabled": True,
                "servers": [f"127.0.0.1:{self.rpc}"],
                "network_interface": "lo",
                "preferred_address_family": "ipv4",
                "cpu_total_compute": 4000,
                "options": {"fingerprint.denylist": outside, "driver.allowlist": "raw_exec"},
            },
        }
        self.machine.sh(f"cat >{name}.json", json.dumps(config).encode())
        link = self.machine.attach(
            f"echo $$; exec env -u WICK_HOME nomad agent -config {name}.json"
            f" -config {JOBS}/client.hcl >>{name}.log 2>&1"
        )
        self.links[name] = link, int(link.makefile().readline())

    def run(self, *arguments):
        variables = {"NOMAD_ADDR": self.url, "NOMAD_TOKEN": self.token, "NOMAD_NAMESPACE": "wick"}
        return subprocess.run(
            [self.tools / "nomad", *arguments], env=variables, capture_output=True, text=True
        )

    def __call__(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done
        return done.stdout

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def clients(self, status=None):
        return {n["Name"]: n["ID"] for n in self.get("/nodes") if status in (None, n["Status"])}

    def metadata(self, key):
        """Of each client, as the server has it."""
        return {name: self.get(f"/node/{n}")["Meta"].get(key) for name, n in self.clients().items()}

    def submit(self, job, **variables):
        variables.setdefault("user", self.machine.sh("id -un"))
        variables.setdefault("wick", f"{self.machine.folder}/bin/wick")
        options = [f"-var={name}={value}" for name, value in variables.items()]
        self("job", "run", "-detach", *options, JOBS / f"{job}.nomad.hcl")

    def allocations(self, job, status="running"):
        return [a for a in self.get(f"/job/{job}/allocations") if a["ClientStatus"] == status]

    def addresses(self):
        names = {node: name for name, node in self.clients().items()}
        listed = self.get("/service/wick-node")
        return {names[item["NodeID"]]: f"{item['Address']}:{item['Port']}" for item in listed}


class Fleet(Service):
    """Its URL is that of the gateway which Nomad runs."""

    def __init__(self, machine, external):
        super().__init__(machine)
        self.external, self.bucket, self.options = external, external.bucket, None
        self.nomad = Nomad(machine, external)
        self.roots = {"SSL_CERT_FILE": f"{machine.folder}/roots"}
        self.secrets = {"WICK_BUCKET": self.bucket.url, "AWS_ACCESS_KEY_ID": ACCESS_KEY}
        self.secrets |= {"AWS_SECRET_ACCESS_KEY": SECRET_KEY, "WICK_API_KEY": KEY}
        self.secrets |= {"AWS_EC2_METADATA_DISABLED": "true"}

    def open(self):
        machine, nomad = self.machine, self.nomad
        machine.sh(f"echo {MASTER_KEY} >master-key")
        self.push("base")
        nomad.open()
        self.put_variables()
        policy = JOBS / "survey.policy.hcl"
        nomad("acl", "policy", "apply", "-namespace=wick", "-job=wick-survey", "survey", policy)
        nomad.submit("survey")
        wait_for(lambda: len(nomad.allocations("wick-survey", "complete")) == 3, "the survey")
        nomad("node", "meta", "apply", f"-node-id={nomad.clients()['front']}", "wick.usable=false")
        # A client tells the server of its metadata some seconds later, and the server places jobs.
        usable = {"front": "false"} | dict.fromkeys(NODES, "true")
        wait_for(lambda: nomad.metadata("wick.usable") == usable, "the machines' metadata")
        self.link = True
        self.run_jobs()

    def put_variables(self, **changes):
        items = {"master_key": MASTER_KEY} | self.secrets | self.roots | changes
        self.nomad("var", "put", "-force", "nomad/jobs", *(f"{k}={v}" for k, v in items.items()))

    def run_jobs(self):
        port, self.options = self.machine.service_port, None
        self.nomad.submit("gateway", count=1, datacenters='["front"]', port=port, user="daemon")
        self.start()

    def close(self):
        self.machine.variables = ""
        for name in list(self.nomad.links):
            self.kill_node(name)
        self.machine.sh("findmnt -rno TARGET | grep ^$PWD/ | xargs -r umount -l")

    def push(self, template):
        """A lone service builds it, as an operator would."""
        self.machine.variables = ""
        with contextlib.closing(Service(self.machine, self.external.second_gateway_port)) as lone:
            lone.start()
            lone.prepare(template)
        self.point_clients_here()
        self.machine.variables = " ".join(f"{name}={value}" for name, value in self.secrets.items())
        self.machine.variables += " WICK_MASTER_KEY_FILE=$PWD/master-key"
        self.machine.sh(f"wick template push {template}")

    def prepare(self, template):
        self.push(template)
        self.start(*self.options, "--offer-template", template)
        self.start()

    def start(self, *options, memory=3000):
        """A rolling upgrade, if the options are new."""
        options = options or USUAL_OPTIONS
        if options != self.options:
            self.nomad.submit(
                "node",
                domain=f"localhost:{self.machine.service_port}",
                home=f"{self.machine.folder}/home-${{node.unique.name}}",
                memory=memory,
                port=0,
                options=json.dumps(["--drain", "0", *options]),
            )
        self.options, self.is_usual = options, options == USUAL_OPTIONS
        self.await_nodes()

    def await_nodes(self, count=2):
        def are_there():
            version = self.nomad.get("/job/wick-node")["Version"]
            running = [a["JobVersion"] for a in self.nomad.allocations("wick-node")]
            return running == [version] * count and self.count_nodes() == [count, 0, 0]

        try:
            wait_for(are_there, "the nodes")
        except AssertionError as error:
            error.add_note(self.log_tail())
            raise

    def count_nodes(self):
        try:
            states = ("taking", "draining", "silent")
            return [self.metric(f'wick_nodes{{state="{state}"}}') for state in states]
        except httpx.TransportError:
            return None

    def log_tail(self):
        return self.machine.sh(
            "cat [abf]/alloc/*/alloc/logs/[sg][ea]*.stderr.0 | grep -v /metrics | sort | tail -n 60"
        )

    def failed_on(self, node, event):
        """The sandboxes for which its log has such an error."""
        lines = self.machine.sh(f"cat {node}/alloc/*/alloc/logs/serve.stderr.*").splitlines()
        entries = [json.loads(line) for line in lines if line.endswith("}")]
        return [e.get("sandbox") for e in entries if (e["event"], e["level"]) == (event, "error")]

    def query(self, node, sql):
        script = "import json, sqlite3, sys\n"
        script += "database = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
        script += "print(json.dumps(list(database.execute(input()))))"
        return json.loads(
            self.machine.sh(f"python3 -c '{script}' home-{node}/service/service.db", sql.encode())
        )

    def stored(self, node):
        listing = json.loads(self.machine.sh(f"WICK_HOME=$PWD/home-{node} wick ls --json"))
        return {item["id"]: item["state"] for item in listing}

    def states(self):
        return self.stored("a") | self.stored("b")

    def tag(self, node):
        return json.loads(self.machine.sh(f"cat home-{node}/service/node.json"))["tag"]

    def pid_of(self, node):
        return int(
            self.machine.sh(f"pgrep -f '^{self.machine.folder}/bin/wick serve --node {node} '")
        )

    @property
    def pid(self):
        port = self.machine.service_port
        return int(
            self.machine.sh(f"pgrep -f '^{self.machine.folder}/bin/wick gateway .*:{port}$'")
        )

    def ask_node(self, address, method, path, token=None):
        """Returns the status and the body."""
        headers = f"-H 'Wick-Fleet-Token: {token}' -H 'Wick-Fleet-Errand: 1'" if token else ""
        text = self.machine.sh(
            f"curl -sSk --noproxy '*' -w '\\n%{{http_code}}' -X {method} -H 'X-API-Key: {KEY}' "
            f"{headers} 'https://{address}{path}'"
        )
        body, status = text.rsplit("\n", 1)
        return int(status), body

    def kill_node(self, name):
        """As a power cut would: its agent, and all that this has started."""
        link, agent = self.nomad.links.pop(name)
        self.machine.sh(f"""
            kill -KILL {agent}
            started="WICK_HOME=$PWD/home-{name}|NOMAD_ALLOC_DIR=$PWD/{name[0]}/.*"
            grep -lszxE "$started" /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill -KILL || :""")
        link.close()


@contextlib.contextmanager
def cut_off(service, node):
    """It still believes that it has its sandboxes."""
    pid = service.pid_of(node)
    service.machine.sh(f"kill -STOP {pid}")
    try:
        wait_for(lambda: service.count_nodes()[2] == 1, "its silence")
        yield
    finally:
        service.machine.sh(f"kill -CONT {pid}")
        service.await_nodes()


def fill(sandbox):
    """Returns a check that its memory, disk and a process are as they were."""
    sandbox.files.write(IN_MEMORY, sandbox.sandbox_id)
    digest = sandbox.commands.run("head -c 3M /dev/urandom | tee data | md5sum").stdout
    process = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    process.disconnect()

    def check():
        seen = sandbox.commands.run(f"md5sum <data; cat {IN_MEMORY}", request_timeout=TIMEOUT)
        assert seen.stdout == digest + sandbox.sandbox_id
        assert [listed.pid for listed in sandbox.commands.list()] == [process.pid]

    return check


def connect(gateway, sandbox, key=KEY, **body):
    path = f"/sandboxes/{sandbox.sandbox_id}/connect"
    return gateway("POST", path, key, json={"timeout": TIMEOUT, **body})
