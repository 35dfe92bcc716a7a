import asyncio
import base64
import json
import shlex
import sysconfig

import pytest
from harness import examples
from mcp import Client, StdioServerParameters
from service_harness import wait_for
from test_background import FETCH

HOST = "host.wick.internal"


@pytest.fixture
def converse(machine, only_service):
    def converse(script, session):
        async def run():
            program, *arguments = machine.command_line(script)
            async with Client(StdioServerParameters(command=program, args=arguments)) as client:

                async def call(tool, fails=False, **arguments):
                    result = await client.call_tool(tool, arguments)
                    assert result.is_error == fails, result
                    return [getattr(part, "text", part) for part in result.content]

                await session(client, call)

        asyncio.run(run())

    yield converse
    wait_for(lambda: not machine.sh("ls home/tmp"), "the sandbox's end")


def test_the_tools_run_read_write_draw_and_roll_back_with_a_workspace(
    machine, converse, interpreter_template
):
    machine.sh("rm -rf project; mkdir project; echo 1,2 >project/data.csv; echo old >project/kept")

    def folder():
        return machine.sh("cd project; grep -r . | sort").split()

    async def session(client, call):
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == [
            "run_command",
            "run_code",
            "read_file",
            "write_file",
            "snapshot",
            "rollback",
        ]
        assert await call(
            "run_code", code="row = open('data.csv').read(); print(row, end=''); 6 * 7"
        ) == ["1,2\n42\n"]
        assert "added    a/b" in (await call("write_file", path="a/b", content="é"))[0]
        await call("snapshot", name="good")
        (text,) = await call(
            "run_command", fails=True, command="echo new >kept; rm data.csv; exit 3"
        )
        assert all(
            part in text for part in ("[exit status 3]", "modified kept", "deleted  data.csv")
        )
        assert folder() == ["a/b:é", "kept:new"]
        await call("run_code", code="del row")

        machine.sh("echo host >project/own")
        await call("rollback", name="good")
        assert folder() == ["a/b:é", "data.csv:1,2", "kept:old", "own:host"]
        assert await call("run_code", code="row") == ["1,2\n\n"]
        assert await call("read_file", path="a/b") == ["é"]
        assert "no snapshot 'bad'" in (await call("rollback", fails=True, name="bad"))[0]

        code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('/tmp/chart.png')"
        for (image,) in (
            await call("run_code", code=code),
            await call("read_file", path="/tmp/chart.png"),
        ):
            assert (image.mime_type, base64.b64decode(image.data)[:4]) == ("image/png", b"\x89PNG")
        assert "ZeroDivisionError" in (await call("run_code", fails=True, code="1 / 0"))[0]

    converse("wick mcp --workspace project", session)


def test_each_client_has_its_own_sandbox_with_the_networks_flags_and_limits(converse, upstream):
    async def first(client, call):
        assert "run_code" not in [tool.name for tool in (await client.list_tools()).tools]
        script = f'curl -s -H "Authorization: $TOKEN" https://{HOST}:{upstream[0]}/'
        script += "; curl -s a.test; touch mark"
        (text,) = await call("run_command", command=script)
        assert ('"authorization": "************"' in text, "--allow a.test" in text) == (True, True)
        (text,) = await call("run_command", command=r"printf '\xff\0'; seq 100000")
        assert (text[:4], "bytes left out]" in text, text[-7:], len(text) < 50_000) == (
            "??1\n",
            True,
            "100000\n",
            True,
        )
        assert (
            "raise 'timeout'"
            in (await call("run_command", True, command="sleep 999", timeout=1))[0]
        )
        assert "'command' is missing" in (await call("run_command", True))[0]
        assert "not UTF-8" in (await call("read_file", True, path="/bin/true"))[0]

    async def second(_, call):
        assert "No such file" in (await call("read_file", True, path="mark"))[0]

    variables = "TOKEN=stays-behind SSL_CERT_FILE=roots"
    converse(f"{variables} wick mcp --template base --secret TOKEN@{HOST}:{upstream[0]}", first)
    converse("wick mcp --template base", second)


def test_a_server_in_the_background_serves_and_rollbacks_leave_no_zombie(machine, converse):
    async def session(_, call):
        await call("run_command", command="python3 -m http.server &")
        assert await call("run_command", command=FETCH) == ["200"]
        await call("snapshot")
        for _ in range(3):
            await call("rollback")
        children = "for c in $(cat /proc/$(cat mcp.pid)/task/*/children); do echo $c; done"
        wait_for(lambda: len(machine.sh(children).split()) == 1, "only the present keeper")

    # A subreaper inherits the keepers, as a container's first process does.
    subreaper = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)"
    start = f"python3 -c '{subreaper}; os.execvp(sys.argv[1], sys.argv[1:])'"
    converse(f"echo $$ >mcp.pid; exec {start} wick mcp --template base", session)


def test_each_tool_sees_the_users_edits_and_a_rollback_keeps_them(machine, converse):
    git = "git -c user.name=u -c user.email=u@example.org"
    machine.sh(
        f"rm -rf repo; git init -q repo; cd repo; seq 9 | tee a b c; git add .; {git} commit -qm 1"
    )

    async def session(_, call):
        await call("snapshot")
        machine.sh(f"cd repo; echo committed >a; {git} commit -qam 2; echo edited >b; echo new >d")
        assert (await call("read_file", path="b"))[0] == "edited\n"
        await call("run_command", command="echo agent | tee c e")
        await call("rollback")
        look = "git log --format=%s; git status --short; cat a b d"
        expected = ["2", "1", "M", "b", "??", "d", "committed", "edited", "new"]
        assert (await call("run_command", command=look))[0].split() == expected
        assert machine.sh(f"cd repo; {look}").split() == expected

    async def only_read(_, call):
        await call("run_command", command="rm a")
        machine.sh("echo later >repo/b")
        assert (await call("run_command", command="cat b"))[0].startswith("later\n")

    converse("wick mcp --template base --workspace repo", session)
    converse("wick mcp --template base --workspace repo:ro", only_read)
    assert machine.sh("cat repo/a").strip() == "committed"


def test_what_git_would_run_is_withheld_at_every_sync(machine, converse):
    make = "git init -q repo/{0}; git -C repo/{0} config core.hooksPath .husky"
    machine.sh(f"rm -rf repo; {make.format('sent')}")

    async def session(_, call):
        await call("run_command", command="rm -rf sent; touch sent")
        machine.sh(make.format("later"))
        script = "rm sent; for r in sent later; do mkdir -p $r/.husky; echo >$r/.husky/hook; done"
        (text,) = await call("run_command", command=script)
        assert ("withheld sent/.husky" in text, "withheld later/.husky" in text) == (True, True)
        await call("run_command", command="echo more >>sent/.husky/hook")

    converse("wick mcp --template base --workspace repo", session)
    assert machine.sh("find repo -name hook") == ""


def test_neither_a_crash_nor_a_conflict_costs_the_user_a_file(machine, converse):
    machine.sh("rm -rf work; mkdir work; echo sent >work/sent; echo >work/doomed")

    async def session(_, call):
        await call("run_command", command="echo written >written")
        machine.sh("echo host >work/.env")  # which is not sent
        await call("run_command", command="mkdir .env; echo 1 >.env/a")
        (text,) = await call("run_command", command="echo 2 >.env/a; rm doomed")
        assert "deleted  doomed" in text
        reboot = "import ctypes; ctypes.CDLL(None).reboot(0x4321FEDC)"
        await call("run_command", fails=True, command=f"sudo python3 -c '{reboot}'")
        assert "booted from its disk" in (await call("run_command", command="true"))[0]

    converse("wick mcp --template base --workspace work", session)
    found = machine.sh("cd work; cat sent written .env .env.wick-*/a")
    assert found.split() == ["sent", "written", "host", "2"]


def test_a_cancelled_tool_stops_pings_are_answered_meanwhile_and_bad_lines_harm_nothing(
    machine, only_service
):
    def tool(number, command):
        return {
            "id": number,
            "method": "tools/call",
            "params": {"name": "run_command", "arguments": {"command": command}},
        }

    with machine.attach("wick mcp --template base") as link, link.makefile() as lines:

        def ask(*messages):
            link.sendall(
                b"".join(json.dumps(message).encode() + b"\r\n\r\n" for message in messages)
            )
            return json.loads(lines.readline())

        link.sendall(b"\xef\xbb\xbf")
        assert ask(tool(0, "true"))["id"] == 0
        assert ask(tool(1, "sleep 9999"), {"id": 2, "method": "ping"}) == {
            "jsonrpc": "2.0",
            "id": 2,
            "result": {},
        }
        assert ask({"id": 3, "method": "ping"})["id"] == 3
        cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
        answer = ask(cancel, tool(4, "while pgrep -x sleep >/dev/null; do :; done; echo gone"))
        assert (answer["id"], answer["result"]["content"][0]["text"]) == (4, "gone\n")
        assert ask([])["error"]["code"] == -32600
        assert ask({"id": 5, "method": "resources/list"})["error"]["code"] == -32601
        link.sendall(b"{cut\n")
        assert ask()["error"]["code"] == -32700
    assert "no template 'missing'" in machine.run("wick mcp --template missing").stderr


@pytest.mark.soak
def test_the_recipe_for_someone_elses_server(converse):
    """The stand-in is made with the SDK, whose packages are its workspace."""
    (settings,) = examples("docs/recipes.md", "json")
    (entry,) = json.loads(settings)["mcpServers"].values()
    server = """from mcp.server.mcpserver import MCPServer
server = MCPServer("notes")
@server.tool()
def where() -> str:
    return open("/proc/self/mounts").read()
server.run()"""
    stand_ins = {
        "notes-server": "builtin:base",
        "/home/me/notes:ro": f"{sysconfig.get_path('purelib')}:ro",
        "/server.py": f"-c{server}",
    }

    async def session(client, call):
        assert "workspace /workspace overlay" in (await call("where"))[0]

    words = [stand_ins.get(word, word) for word in entry["args"]]
    converse(f"exec {shlex.join([entry['command'], *words])}", session)
