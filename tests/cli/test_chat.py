import asyncio
import json

import pytest

import antiphon
from antiphon.demo.agent import agent as demo
from tests.support.command import ANTIPHON, agent_with, antiphon_json
from tests.support.screen import chat
from tests.support.serving import TOKEN, endpoint, served

DEMO = ["--v2", "--agent", "demo"]
READY = "New session in"
CTRL_C, CTRL_O, BACKSPACE = "\x03", "\x0f", "\x7f"


@pytest.fixture(autouse=True)
def _in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def scripted(*steps, **more):
    with open("script.json", "w", encoding="utf-8") as file:
        json.dump({"turns": [{"when": "", "steps": steps}], **more}, file)
    return ["--", *ANTIPHON, "scripted-agent", "script.json"]


@pytest.mark.parametrize(("columns", "flag"), [(30, "--v2"), (160, "--no-v2")])
def test_a_turn_is_drawn_once_and_the_editor_leaves_no_trace(columns, flag):
    agent = scripted(
        {"plan": ["Look", "Fix"], "done": 1},
        {"tool": "Edit", "diff": {"path": "a.py", "old": "x = 1\n", "new": "x = 2\n"}},
        {"tool": "Test", "command": "pytest -q", "output": ["3 pas", "sed\n"]},
        {"say": ["All **gre", "en**, 日本語 and so on to the end.\n\n- fin", "ished"]},
    )
    with chat(flag, *agent, columns=columns) as screen:
        screen.answer(READY, "Go\x1b\ron")
        screen.expect("• finished")
        assert screen.leave() == 0
        for text in "❯ Go on", "✓ Look ○ Fix", "-x = 1", "+x = 2", "3 passed", "--resume":
            assert screen.shows(text) == 1, screen.rows
        assert screen.shows("All green, 日本語 and so on to the end. • finished") == 1
        assert not screen.shows("──")
        assert not screen.shows("Working") + screen.shows("```diff")


def test_a_handlers_traceback_is_shown():
    with chat("--", *agent_with("agent.on_prompt(lambda turn: tunr)")) as screen:
        screen.answer(READY, "Go")
        screen.expect("name 'tunr' is not defined")
        assert screen.leave() == 0


def test_a_long_message_reaches_the_scrollback_whole_and_once():
    with chat(*DEMO) as screen:
        screen.answer(READY, "/stream 6000")
        screen.terminal.expect("5999")
        assert screen.leave() == 0
        numbers = [word for row in screen.rows for word in row.split() if word.isdigit()]
        assert numbers[1:6000] == [str(number) for number in range(1, 6000)]


def test_typing_goes_on_during_100_000_chunks_and_drawing_stays_in_proportion():
    agent = scripted({"say": "word ", "repeat": 100_000}, {"say": "end"}, {"wait": "cancel"})
    with chat("--v2", *agent) as screen:
        screen.answer(READY, "Go")
        screen.terminal.expect("word")
        screen.type("meanwhile\r")
        screen.terminal.expect("end")
        screen.type(CTRL_C)
        screen.terminal.expect("meanwhile")
        assert screen.terminal.text.count("word") >= 100_000
        assert len(screen.terminal.raw) < 5_000_000  # the text alone is a tenth of that


def test_prompts_wait_behind_work_and_come_back_when_that_is_cancelled():
    with chat(*DEMO) as screen:
        screen.answer(READY, "/sleep 600")
        screen.answer("Sleep for 600 s", "afterwards")
        screen.answer("1 waiting to be read", "and")
        screen.expect("2 waiting to be read")
        screen.type(CTRL_C)
        screen.expect("■ Cancelled")
        screen.answer("❯ afterwards and", " then")
        screen.expect("❯ afterwards and then afterwards and then")
        assert screen.leave() == 0


def test_keys_typed_ahead_never_answer_a_request(tmp_path):
    with chat(*DEMO) as screen:
        screen.answer(READY, "/write a.txt hi\ry\r1")
        screen.type("half")
        screen.expect("Permission: Write a.txt?")
        screen.expect("send or clear your text")
        screen.type(BACKSPACE * 4 + "y\r")
        screen.answer("Your choice", "\ry")
        screen.expect("→ Reject")
        screen.expect("❯ y", times=2)
        assert screen.leave() == 0
    assert not (tmp_path / "a.txt").exists()


def test_a_draft_can_be_set_aside_to_answer(tmp_path):
    with chat(*DEMO) as screen:
        screen.expect(READY)
        screen.type("/write a.txt hi\rhalf")
        screen.expect("press Ctrl-O")
        screen.type(CTRL_O)
        screen.answer("Your choice", "1")
        screen.expect("added a.txt")
        screen.type(" done\r")
        screen.expect("❯ half done half done")
    assert (tmp_path / "a.txt").read_text() == "hi\n"


def test_ctrl_c_at_a_request_cancels_the_turn(tmp_path):
    with chat(*DEMO) as screen:
        screen.answer(READY, "/write a.txt hi")
        screen.expect("Your choice")
        screen.type(CTRL_C)
        screen.answer("■ Cancelled", "on")
        screen.expect("❯ on on")
    assert not (tmp_path / "a.txt").exists()


@pytest.mark.rule("ELI-9")
def test_a_form_and_then_news_while_idle():
    with chat(*DEMO, columns=40) as screen:
        screen.answer(READY, "/ask")
        screen.expect("❯ /ask ? Antiphon's demo agent asks")
        screen.answer("Name:", "Ada\rLatin\r")
        screen.answer("Salve, Ada!", "/remind 0.1 tea")
        screen.expect("Reminder: tea")


def test_background_work_is_shown_and_can_be_stopped():
    with chat(*DEMO) as screen:
        screen.answer(READY, "/remind 600 tea")
        screen.answer("1 in the background", "/stop")
        screen.answer("A number", "1")
        screen.expect("⊘ Wait 600 s")


@pytest.mark.rule("CMD-3")
def test_commands_and_files_are_completed(tmp_path):
    (tmp_path / "my notes.txt").write_text("secret word")
    reads = agent_with("""
        @agent.on_prompt
        @agent.command("help", "Theirs\\x1b[2J")
        async def read(turn):
            await turn.say(turn.prompt.content[1].resource.text if turn.text else "Their help")
    """)
    with chat("--", *reads) as screen:
        screen.expect(READY)
        screen.type("/he")
        screen.expect(r"/help Theirs\x1b[2J")
        screen.type("\t\r\r")
        screen.answer("Their help", "//help")
        screen.expect("Alt-Enter starts a new line")
        screen.type("Read @m")
        screen.expect("my notes.txt")
        screen.type("\t\r\r")
        screen.expect("secret word")
        assert screen.shows('❯ Read @"my notes.txt"') == 1


def test_logging_in_and_settings():
    agent = scripted(login="badge", options={"model": ["small", "large"], "fast": False})
    with chat("--v2", *agent) as screen:
        screen.answer("1. badge", "1")
        screen.answer(READY, "/config model huge")
        screen.answer("'huge' is not one of small, large", "/config fast on")
        screen.answer("scripted · small · fast", "/config")
        screen.answer("2. fast: on", "1")
        screen.answer("2. large", "2")
        screen.expect("scripted · large · fast")


@pytest.mark.rule("AUTH-3")
def test_a_terminal_login_gets_the_terminal():
    agent = agent_with("""
        import sys
        if "--login" in sys.argv:
            open("saved", "w").write(input("Password: "))
            sys.exit()
        agent.terminal_login("tty", "On the terminal", ["--login"])
        agent.on_auth_status(lambda context: os.path.exists("saved"))

        @agent.on_prompt
        async def tell(turn):
            await turn.say(f"Got {open('saved').read()}")
    """)
    with chat("--", *agent) as screen:
        screen.answer("Enter to go back", "1")
        screen.answer("Password:", "sesame")
        screen.answer(READY, "hi")
        screen.expect("Got sesame")


def test_resuming_from_a_list_and_turning_back():
    antiphon_json("run", "the first", "--format", "json", *DEMO)
    with chat("--pick", *DEMO) as screen:
        screen.answer("Enter to start anew", "1")
        screen.answer("❯ the first the first", "/new")
        screen.answer(READY, "/resume")
        screen.answer("Enter to stay", "1")
        screen.expect("❯ the first the first", times=2)


async def test_joining_a_served_session_where_another_client_may_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_TOKEN", TOKEN)
    may_answer = asyncio.Event()

    async with (
        served(demo, tmp_path) as server,
        antiphon.connect(
            endpoint(server, "ws"), on_permission=lambda _: may_answer.wait()
        ) as other,
    ):
        session = await other.new_session()
        await session.prompt("earlier")
        with chat("--url", endpoint(server, "ws")) as screen:
            await asyncio.to_thread(screen.answer, "Enter to start anew", "1")
            await asyncio.to_thread(screen.expect, "❯ earlier earlier")
            writing = session.prompt("/write a.txt hi")
            await asyncio.to_thread(screen.expect, "Your choice")
            may_answer.set()
            await writing
            await asyncio.to_thread(screen.expect, "No longer asked")
            assert await asyncio.to_thread(screen.leave) == 0
        assert (await session.prompt("still open")).text == "still open"


def test_an_agent_that_dies_ends_the_chat_with_one_line():
    with chat("--", *agent_with("agent.on_prompt(lambda turn: os._exit(3))")) as screen:
        screen.answer(READY, "hi")
        assert screen.terminal.wait() == 1
        assert screen.shows("exited with status 3") == 1
        assert not screen.shows("Traceback")
        assert not screen.shows("──")
