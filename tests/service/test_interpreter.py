import base64

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox
from service_harness import wait_for

DRAW = "import numpy, random; (random.random(), numpy.random.random())"


@pytest.fixture
def sandbox(interpreter_template, create):
    return create(kind=Sandbox, envs={"A": "sandbox's"})


def test_a_csv_goes_in_and_a_table_and_a_chart_come_back(sandbox):
    sandbox.files.write("sales.csv", "\ufeffmonth,units\r\nJan,3\r\nFeb,5\r\n")
    table = sandbox.run_code("import pandas as pd; sales = pd.read_csv('sales.csv'); sales")
    assert table.results[0].data == {"month": ["Jan", "Feb"], "units": [3, 5]}
    assert "<table" in table.results[0].html
    chart = sandbox.run_code("sales.plot.bar(x='month');")
    assert base64.b64decode(chart.results[0].png).startswith(b"\x89PNG")


def test_python_keeps_state_streams_output_and_survives_errors_and_time_outs(sandbox):
    first = sandbox.run_code(
        "import os, sys; x = 6; print('é'); print('e', file=sys.stderr); x * 7"
    )
    assert (first.text, first.logs.stdout, first.logs.stderr) == ("42", ["é\n"], ["e\n"])
    error = sandbox.run_code("def f():\n    1 / 0\nf()").error
    assert (error.name, error.value, "1 / 0" in error.traceback) == (
        "ZeroDivisionError",
        "division by zero",
        True,
    )
    code = "os.environ['A'] + ' ' + os.environ.get('B', 'unset')"
    assert sandbox.run_code(code, envs={"B": "own"}).text == "sandbox's own"
    assert sandbox.run_code(code).text == "sandbox's unset"
    assert sandbox.run_code("!echo {x}").logs.stdout == ["6\n"]

    # The code ends only once its first line has been seen.
    code = "import time\nprint('first')\nwhile not os.path.exists('seen'): time.sleep(0.1)"
    assert not sandbox.run_code(code, on_stdout=lambda _: sandbox.files.write("seen", "")).error
    with pytest.raises(TimeoutException):
        sandbox.run_code("time.sleep(1000)", timeout=2)
    assert sandbox.run_code("x").text == "6"
    assert (
        sandbox.run_code("display({'application/json': [{}] * 700_000}, raw=True)").error.name
        == "ResultError"
    )
    assert sandbox.run_code("os._exit(1)").error.name == "ContextDied"
    assert sandbox.run_code("x").error.name == "NameError"


def test_contexts_are_apart_and_bash_keeps_state_too(sandbox):
    context = sandbox.create_code_context(cwd="/tmp")
    sandbox.run_code("import os; here = os.getcwd()", context=context)
    assert sandbox.run_code("here", context=context).text == "/tmp"
    assert sandbox.run_code("here").error.name == "NameError"
    sandbox.restart_code_context(context)
    assert sandbox.run_code("here", context=context).error.name == "NameError"
    assert context.id in [listed.id for listed in sandbox.list_code_contexts()]
    sandbox.remove_code_context(context)
    assert context.id not in [listed.id for listed in sandbox.list_code_contexts()]

    sandbox.run_code("cd /usr; kept=1", language="bash")
    assert sandbox.run_code("echo $PWD $kept $A", language="bash").logs.stdout == [
        "/usr 1 sandbox's\n"
    ]
    assert "status 1" in sandbox.run_code("false", language="bash").error.value
    with pytest.raises(Exception, match="'r' is not supported"):
        sandbox.run_code("1", language="r")


def test_each_clone_draws_its_own_numbers(sandbox, create):
    other = create(kind=Sandbox)
    draws = [sandbox.run_code(DRAW).text, other.run_code(DRAW).text]
    other.kill()  # a fork stays on its node, and a fleet's has room for only two
    (fork,) = sandbox.fork()
    draws += [sandbox.run_code(DRAW).text, fork.run_code(DRAW).text]
    assert len({number for draw in draws for number in draw.split()}) == 8


def test_a_sandbox_without_the_interpreter_says_so(create):
    with pytest.raises(TimeoutException, match="code-interpreter-v1"):
        create("base", kind=Sandbox).run_code("1")


@pytest.mark.alone
def test_an_idle_interpreter_has_no_timer_and_so_hibernates(service, interpreter_template, create):
    service.start("--idle", "1")
    sandbox = create(kind=Sandbox)
    sandbox.run_code("import numpy; x = numpy.ones((9, 9)); x = x @ x")
    wait_for(lambda: service.metric('wick_sandboxes{state="hibernated"}'), "hibernation")
    assert sandbox.run_code("int(x[0, 0])").text == "9"
