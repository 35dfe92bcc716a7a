// Uses each feature through E2B's JavaScript SDKs. test_javascript.py runs one part at a time.
"use strict";
const assert = require("node:assert/strict");
const fs = require("node:fs");
const http = require("node:http");
const { CommandExitError, Sandbox, Template } = require("e2b");
const interpreter = require("@e2b/code-interpreter");

const patience = { timeoutMs: 600_000, requestTimeoutMs: 600_000 };

function awaited() {
  const result = {};
  result.promise = new Promise((resolve) => (result.resolve = resolve));
  return result;
}

async function commands(sandbox) {
  await assert.rejects(sandbox.commands.run("echo $A; exit 3"), (error) => {
    return error instanceof CommandExitError && error.exitCode === 3 && error.stdout === "b\n";
  });
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
  assert.deepEqual((await sandbox.commands.list()).map((listed) => listed.pid), [cat.pid]);
  const follower = await sandbox.commands.connect(cat.pid);
  await sandbox.commands.sendStdin(cat.pid, "é");
  await sandbox.commands.closeStdin(cat.pid);
  assert.equal((await follower.wait()).stdout, "é");

  let seen = "";
  const sized = awaited();
  const onData = (data) => (seen += Buffer.from(data)).includes("30 100") && sized.resolve();
  const terminal = await sandbox.pty.create({ cols: 50, rows: 10, onData });
  await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size\n"));
  await sized.promise;
  assert.ok(await sandbox.pty.kill(terminal.pid));
}

async function files(sandbox) {
  const changed = awaited();
  const watch = await sandbox.files.watchDir("~", changed.resolve, { recursive: true });
  await sandbox.files.write([{ path: 'd/"ä"', data: "one" }, { path: "d/empty", data: "" }]);
  assert.equal((await changed.promise).name, "d");
  await watch.stop();
  await sandbox.files.write("d/zipped", "two", { gzip: true, metadata: { kind: "test" } });
  assert.deepEqual((await sandbox.files.getInfo("d/zipped")).metadata, { kind: "test" });
  await sandbox.files.rename("d", "e");
  assert.deepEqual((await sandbox.files.list("e")).map((entry) => entry.name), ['"ä"', "empty", "zipped"]);
  assert.equal(await sandbox.files.read("e/empty"), "");
  assert.equal(await (await fetch(await sandbox.downloadUrl('e/"ä"'))).text(), "one");
  const body = new FormData();
  body.append("file", new Blob(["three"]));
  assert.ok((await fetch(await sandbox.uploadUrl("up"), { method: "POST", body })).ok);
  assert.equal(await sandbox.files.read("up"), "three");
  assert.equal(await sandbox.files.makeDir("e"), false);
  await sandbox.files.remove("e");
  assert.equal(await sandbox.files.exists("e"), false);
}

async function lifeCycle(sandbox) {
  const listed = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
  assert.deepEqual(listed.map((item) => item.sandboxId), [sandbox.sandboxId]);
  await sandbox.setTimeout(900_000);
  assert.ok((await sandbox.getMetrics())[0].memTotal > 0);
  assert.deepEqual([await sandbox.pause(), await sandbox.isRunning()], [true, false]);
  assert.equal((await sandbox.getInfo()).state, "paused");
  await sandbox.connect();
  const { snapshotId } = await sandbox.createSnapshot();
  for (const copy of [...(await sandbox.fork()), await Sandbox.create(snapshotId, patience)]) {
    assert.equal(await copy.files.read("up"), "three");
    await copy.kill();
  }
  assert.equal((await sandbox.listSnapshots().nextItems())[0].snapshotId, snapshotId);
  assert.ok(await Sandbox.deleteSnapshot(snapshotId));
}

const parts = {
  async sandbox() {
    const sandbox = await Sandbox.create({ ...patience, envs: { A: "b" }, metadata: { "a b": "c&d" } });
    await commands(sandbox);
    await files(sandbox);
    await lifeCycle(sandbox);
    await sandbox.kill();
    assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  },

  async network(port) {
    const rules = { "host.wick.internal": [{ transform: { headers: { "X-Added": "outside" } } }] };
    const sandbox = await Sandbox.create({ ...patience, network: { rules } });
    const script = `curl -sS https://host.wick.internal:${port}/`;
    assert.equal(JSON.parse((await sandbox.commands.run(script)).stdout).headers["x-added"], "outside");
    await sandbox.updateNetwork({ allowInternetAccess: false });
    await assert.rejects(sandbox.commands.run(script), CommandExitError);

    const listening = awaited();
    await sandbox.files.write("echo_server.py", fs.readFileSync(`${__dirname}/echo_server.py`, "utf8"));
    await sandbox.commands.run("python3 echo_server.py 8000", { background: true, onStdout: listening.resolve });
    await listening.promise;
    const headers = { Host: sandbox.getHost(8000), "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
    const reply = await new Promise((resolve) => http.get(`${process.env.E2B_API_URL}/teapot`, { headers }, resolve));
    assert.equal(reply.statusCode, 418);
  },

  async template() {
    const template = Template({ fileContextPath: __dirname }).fromBaseImage().copy("echo_server.py", "/opt/").runCmd("touch built");
    await Template.build(template, "scripted", { cpuCount: 1, memoryMB: 512 });
    const sandbox = await Sandbox.create("scripted", patience);
    assert.ok((await sandbox.files.exists("/opt/echo_server.py")) && (await sandbox.files.exists("built")));
    assert.ok(await Sandbox.deleteSnapshot("scripted"));
  },

  async interpreter() {
    const sandbox = await interpreter.Sandbox.create(patience);
    const first = await sandbox.runCode("x = 6; print('é'); x * 7");
    assert.deepEqual([first.text, first.logs.stdout], ["42", ["é\n"]]);
    assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");
    assert.ok((await sandbox.runCode("import matplotlib.pyplot as p; p.plot([x]);")).results[0].png);
    const context = await sandbox.createCodeContext({ language: "bash", cwd: "/tmp" });
    assert.deepEqual((await sandbox.runCode("pwd", { context })).logs.stdout, ["/tmp\n"]);
    await sandbox.removeCodeContext(context);
  },
};

parts[process.argv[2]](...process.argv.slice(3)).then(() => {
  console.log("done");
  process.exit();
});
