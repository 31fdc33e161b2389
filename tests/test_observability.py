"""What reaches logs and traces."""

import ast
import json
import logging
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import agent_script
from tests.support.wire import Scripted

SECRET = "hunter2"

# Each end is a process of its own, and leaves its spans in a file.
TRACED = """
import atexit, json, pathlib
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("application")
spans = lambda: json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()])
file = pathlib.Path(__file__).with_suffix(".json")
atexit.register(lambda: file.write_text(spans()))
"""
HANDLER = """
async with turn.tool(turn.text, kind="read", raw_input=turn.text) as tool:
    with tracer.start_as_current_span("own"):
        await tool.show(turn.text)
if turn.text.startswith("Fail"):
    async with turn.tool(turn.text):
        raise LookupError(turn.text)
"""
CLIENT = """
import contextlib, sys, antiphon.sync
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, TraceState

origin = SpanContext(1, 2, True, TraceFlags(1), TraceState([("vendor", "a")]))
with antiphon.sync.connect(sys.argv[2:], v2=sys.argv[1] == "2") as agent:
    session = agent.new_session()
    with trace.use_span(NonRecordingSpan(origin)):
        session.prompt("Read hunter2").result()
    with contextlib.suppress(antiphon.RequestError):
        session.prompt("Fail hunter2").result()
"""


@pytest.mark.rule("EXT-2")
@pytest.mark.parametrize("bridged", [False, True], ids=["direct", "bridged"])
def test_one_trace_runs_from_the_client_into_the_agent_s_tools(version, bridged, tmp_path):
    command = [sys.executable, agent_script(tmp_path, HANDLER, TRACED)]
    if bridged:  # with the other version behind it
        flag = "--v2" if version == 1 else "--no-v2"
        command = [sys.executable, "-m", "antiphon", "bridge", flag, "--", *command]
    (tmp_path / "client.py").write_text(TRACED + CLIENT)
    subprocess.run([sys.executable, "client.py", str(version), *command], cwd=tmp_path, check=True)
    exported = [(tmp_path / name).read_text() for name in ("client.json", "agent.json")]
    assert SECRET not in "".join(exported)
    (prompt, failed_prompt), (own, tool, turn, *_, failed_tool, failed_turn) = map(
        json.loads, exported
    )

    chain = [prompt, turn, tool, own]
    assert [span["name"] for span in chain] == ["acp.prompt", "acp.turn", "acp.tool_call", "own"]
    assert [span["parent_id"] for span in chain[1:]] == [
        s["context"]["span_id"] for s in chain[:-1]
    ]
    assert {int(span["context"]["trace_id"], 16) for span in chain} == {1}
    assert "vendor" in turn["context"]["trace_state"]
    outcomes = [span["attributes"]["acp.outcome"] for span in chain[:3]]
    assert outcomes == ["end_turn", "end_turn", "completed"]

    failures = [failed_prompt, failed_turn, failed_tool]
    assert {span["status"]["status_code"] for span in failures} == {"ERROR"}
    assert {span["context"]["trace_id"] for span in failures} == {
        failed_prompt["context"]["trace_id"]
    }
    assert failed_prompt["parent_id"] is None
    assert failed_turn["attributes"]["error.type"] == "LookupError"


async def test_a_malformed_traceparent_costs_no_turn(agent, tmp_path):
    import opentelemetry.trace  # noqa: F401

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        for meta in (
            {"traceparent": 7, "tracestate": []},
            {"traceparent": "00-", "tracestate": "="},
        ):
            assert (await session.prompt("Hello", meta=meta)).text == "Hello"


def test_every_logger_is_under_antiphon_and_none_is_configured():
    calls = [
        node
        for path in Path(antiphon.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    ]
    names = [ast.literal_eval(call.args[0]) for call in calls if call.func.attr == "getLogger"]
    assert {name.partition(".")[0] for name in names} == {"antiphon"}
    assert {call.func.attr for call in calls} & {"basicConfig", "addHandler", "setLevel"} == set()


def test_a_handler_s_traceback_reaches_stderr_with_no_set_up(tmp_path):
    script = agent_script(tmp_path, "raise LookupError('Not there')")
    messages = f"""
        import json, subprocess, sys
        agent = subprocess.Popen([sys.executable, {script!r}], stdin=-1, stdout=-1, text=True)
        def call(method, **params):
            message = dict(jsonrpc="2.0", id=method, method=method, params=params)
            print(json.dumps(message), file=agent.stdin, flush=True)
            return json.loads(agent.stdout.readline()).get("result")
        call("initialize", protocolVersion=1)
        session = call("session/new", cwd={str(tmp_path)!r}, mcpServers=[])
        call("session/prompt", **session, prompt=[dict(type="text", text="Go")])
        agent.communicate()
    """
    run = subprocess.run([sys.executable, "-c", textwrap.dedent(messages)], capture_output=True)
    assert b"Traceback" in run.stderr
    assert b"LookupError: Not there" in run.stderr


async def test_prompts_and_mcp_secrets_are_in_no_log(agent, connect, caplog, tmp_path):
    caplog.set_level(logging.INFO)
    agent.on_prompt(lambda turn: turn.read_text("missing"))
    server = v2.HttpMcpServer("tools", "app:tools", [v2.HttpHeader("Authorization", SECRET)])
    async with connect(agent) as client:
        session = await client.new_session(tmp_path, mcp_servers=[server])
        await session.prompt(SECRET)
        with pytest.raises(antiphon.RequestError):
            await client.new_session(tmp_path, mcp_servers=[server, server])
    assert "A handler failed" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.faulty_peer
async def test_an_agent_s_text_is_logged_escaped_and_its_noise_only_at_debug(caplog, tmp_path):
    async def script(wire):
        await wire.greet()
        wire.transport.send(f"\x1b[2J {SECRET}".encode())
        wire.send(id=99, error={"code": 1, "message": SECRET})
        wire.update("tool_call_update", toolCallId=["\x1b[2J\nforged"])
        wire.notify("auth/status_update", state=["\x1b[2J\nforged"])
        wire.reply(await wire.expect("session/new"), sessionId="s")

    caplog.set_level(logging.DEBUG, "antiphon")
    async with antiphon.connect(Scripted(script)) as client:
        await client.new_session(tmp_path)
    assert all(message.isprintable() for message in caplog.messages)
    levels = [record.levelname for record in caplog.records if SECRET in record.getMessage()]
    assert levels == ["DEBUG", "DEBUG"]
