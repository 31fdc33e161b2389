import asyncio
import base64
import gc
import sys
from typing import Annotated, Literal

import msgspec
import pytest
from playwright.async_api import expect

from antiphon.protocol import v2
from tests.support.browser import HOSTILE, button, send, transcript

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def never(_):
    await asyncio.Event().wait()


def output(text, terminal_id="t"):
    return v2.TerminalOutputChunk(terminal_id, base64.b64encode(text.encode()).decode())


async def test_one_tab_approves_and_the_others_request_goes_away(agent, site):
    @agent.on_prompt
    async def work(turn):
        async with turn.tool("Greet", kind="execute") as tool:
            command = [sys.executable, "-c", r"print('\33[32m' + 'hello'.upper())"]
            await tool.require("Run it?", command=command)
            await tool.run(command)
        await turn.say("**Done**")

    first = await site.start(on_permission=never)
    second = await site.tab(site.session.id)
    prompt = site.session.prompt("Go")
    for tab in first, second:
        await expect(tab.get_by_role("region", name="Permission")).to_contain_text("'hello'")
    await button(second, "Allow").click()
    assert (await prompt).text == "**Done**"
    for tab in first, second:
        await expect(tab.get_by_role("region", name="Permission")).to_have_count(0)
        await expect(transcript(tab).locator("strong")).to_have_text("Done")
        await expect(transcript(tab).locator(".screen .green")).to_have_text("HELLO")


async def test_a_reload_in_mid_turn_loses_and_repeats_nothing(agent, site):
    @agent.on_prompt
    async def work(turn):
        await turn.say(f"{turn.text} begun, ")
        if turn.text == "one":
            await turn.require("Go on?")
        await turn.say("ended")

    tab = await site.start(on_permission=never)
    await send(tab, "one")
    await expect(button(tab, "Allow")).to_be_visible()
    await send(tab, "two")
    await expect(transcript(tab)).to_contain_text("two Queued")
    await tab.get_by_role("textbox").fill("a draft")
    await tab.reload()
    await button(tab, "Allow").click()
    answers = transcript(tab).get_by_role("article", name="Agent")
    await expect(answers).to_have_text(["one begun, ended", "two begun, ended"])
    await expect(tab.get_by_role("textbox")).to_have_value("a draft")
    assert [m.text for m in site.session.state.user_messages.values()] == ["one", "two"]


@pytest.mark.rule("SEC-1")
async def test_a_prompt_stays_in_its_box_while_there_is_no_connection(site):
    tab = await site.start()
    await expect(transcript(tab)).to_be_visible()
    await site.server.__aexit__()
    await expect(tab.get_by_text("Reconnecting")).to_be_visible()
    await send(tab, "Deploy it")
    await expect(tab.get_by_role("textbox", name="Prompt")).to_have_value("Deploy it")


async def test_hostile_text_stays_text(agent, site):
    @agent.on_prompt
    async def work(turn):
        await turn.session.set_title(HOSTILE[:90])
        await turn.say(HOSTILE)
        await turn.think(HOSTILE)
        await turn.plan([HOSTILE])
        await turn.notice(HOSTILE, HOSTILE)
        await turn.send(output(HOSTILE))
        async with turn.tool(HOSTILE, raw_input=HOSTILE) as tool:
            await tool.show(HOSTILE)
            await tool.write("page.html", HOSTILE)
            await tool.require(HOSTILE, HOSTILE)

    tab = await site.start(on_permission=never)
    await expect(transcript(tab)).to_be_visible()
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    site.session.prompt(HOSTILE)
    await expect(tab.get_by_role("region", name="Permission")).to_contain_text(r"\u202e")
    await expect(transcript(tab)).to_contain_text("<script>window.hacked = 1</script>")
    assert await tab.locator("#root :is(script, style, img, [onclick], #root)").count() == 0
    links = await tab.locator("main a:not(.back)").evaluate_all("all => all.map(a => a.href)")
    assert {link[:17] for link in links} == {"http://localhost/"}
    assert not {"\x1b", "\x07", "\u202e"} & set(await tab.content())
    assert await tab.evaluate("window.hacked") is None
    assert [url for url in requests if not url.startswith("data:")] == []


@pytest.mark.rule("SEC-5")
async def test_a_request_shows_what_its_call_would_really_do(agent, site):
    @agent.on_prompt
    async def work(turn):
        async with turn.tool("Tidy", raw_input={"pattern": "*.bak"}) as tool:
            await tool.show("It also empties \x1b[8mthe bin")
            await tool.require("May I?")

    tab = await site.start(on_permission=never)
    prompt = site.session.prompt("Go")
    request = tab.get_by_role("region", name="Permission")
    for words in "Tidy", '"pattern": "*.bak"', r"It also empties \x1b[8mthe bin":
        await expect(request).to_contain_text(words)
    await button(tab, "Reject").click()
    assert [call.status for call in (await prompt).items] == ["cancelled"]


async def test_output_stays_when_its_call_is_laid_out_anew(agent, site):
    @agent.on_prompt
    async def work(turn):
        place, text = v2.ToolCallLocation("/a.txt"), v2.ToolOutput(v2.TextContent("So far"))
        await turn.send(v2.ToolCallUpdate("c", title="Look", content=[text], locations=[place]))
        await turn.require("Fail?")
        await turn.send(v2.ToolCallUpdate("c", status="failed"))

    tab = await site.start(on_permission=never)
    site.session.prompt("Go")
    await button(tab, "Allow").click()
    await expect(transcript(tab).get_by_text("So far")).to_be_visible()


class Order(msgspec.Struct):
    name: str
    count: int
    toppings: Annotated[list[Literal["ham", "egg"]], msgspec.Meta(min_length=1)]
    size: Literal["small", "large"] = "small"
    hot: bool = False


@pytest.mark.rule("ELI-9")
async def test_a_form_keeps_what_was_typed_through_updates_and_a_lost_connection(agent, site):
    @agent.on_prompt
    async def work(turn):
        turn.background("Chatter", chatter)
        await turn.say(repr(await turn.ask("Your order?", Order)))

    async def chatter(tool):
        await go_on.wait()
        await tool.update("Chatter again")

    go_on = asyncio.Event()
    sockets = []
    await site.profile.route_web_socket(
        "**/page", lambda socket: sockets.append((socket, socket.connect_to_server()))
    )
    tab = await site.start(on_question=never)
    prompt = site.session.prompt("Go")
    form = tab.get_by_role("form", name="Question")
    await expect(form).to_contain_text("tester asks")
    await form.get_by_label("count").fill("3")
    await form.get_by_label("size").select_option("large")
    await form.get_by_label("hot").check()
    await form.get_by_label("name").fill("Ad")
    first_id = await form.get_attribute("data-ask")
    await sockets[0][0].close()
    go_on.set()
    await expect(transcript(tab)).to_contain_text("Chatter again")
    await expect(form).not_to_have_attribute("data-ask", first_id)
    await tab.keyboard.type("a\n")
    await expect(form.locator(".problem")).to_contain_text("toppings")
    await form.get_by_label("egg").check()
    await button(tab, "Submit").click()
    assert (await prompt).text == repr(Order("Ada", 3, ["egg"], "large", True))


@pytest.mark.rule("ELI-9")
async def test_a_url_is_shown_whole_and_opened_only_with_consent(agent, site):
    @agent.on_prompt
    async def work(turn):
        async with turn.visit("Sign in", turn.text):
            await turn.say("consented")

    tab = await site.start(on_question=never)
    refused = site.session.prompt("javascript:alert(1)")
    await expect(tab.get_by_role("form", name="Question")).to_contain_text("javascript:alert(1)")
    assert await tab.get_by_role("form", name="Question").get_by_role("link").count() == 0
    await button(tab, "Decline").click()
    assert (await refused).text == ""

    url = f"{site.url}health?state={'x' * 300}"
    prompt = site.session.prompt(url)
    await expect(tab.get_by_role("form", name="Question")).to_contain_text(url)
    async with site.profile.expect_page() as opening:
        await tab.get_by_role("link", name="Open in a new tab").click()
    opened = await opening.value
    await opened.wait_for_url(url)
    assert await opened.evaluate("[window.opener, document.referrer]") == [None, ""]
    assert (await prompt).text == "consented"


async def test_a_session_is_started_configured_and_commanded_by_keyboard(agent, site, tmp_path):
    agent.select("model", "Model", ["fast", "slow"])
    agent.toggle("loud", "Loud")

    @agent.command("report", "Say how things stand", "WHAT")
    async def report(turn):
        await turn.say(f"{turn.text} {turn.session.cwd.name} {turn.session.config}")

    (tmp_path / "inner").mkdir()
    await site.serve()
    tab = await site.tab()
    await tab.get_by_text("In another folder").press("Enter")
    await tab.get_by_label("Folder").fill("..")
    await tab.keyboard.press("Enter")
    await expect(tab.locator(".notice")).to_contain_text("cwd")
    await tab.get_by_label("Folder").fill("inner")
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_role("textbox", name="Prompt")).to_be_focused()
    await tab.keyboard.type("/re")
    await expect(tab.get_by_role("option", name="/report WHAT")).to_be_visible()
    await tab.keyboard.press("Tab")
    await tab.keyboard.type("now")
    await tab.keyboard.press("Tab")
    await tab.keyboard.press("ArrowDown")
    await tab.keyboard.press("Tab")
    await tab.keyboard.press("Space")
    await expect(tab.locator(".options")).to_have_attribute("data-attempts", "2")
    await button(tab, "Send").press("Enter")
    await expect(transcript(tab)).to_contain_text("now inner {'model': 'slow', 'loud': True}")
    await expect(tab.get_by_role("navigation").get_by_role("link")).to_contain_text("/report now")


async def test_foreground_background_and_subagents_are_stopped_apart(agent, site):
    @agent.on_prompt
    async def work(turn):
        turn.background("Watch files", never)
        turn.subagent("Helper", help_out, "Look around", background=True)
        await never(turn)

    async def help_out(child):
        await child.say("Looking")
        await never(child)

    tab = await site.start()
    prompt = site.session.prompt("Go")
    await expect(tab.locator(".subagent")).to_contain_text("Looking")
    await button(tab, "Stop").click()
    assert (await prompt).stop_reason == "cancelled"
    await expect(transcript(tab)).to_contain_text("Cancelled")
    background = tab.get_by_role("list", name="In the background").get_by_role("listitem")
    await background.filter(has_text="Watch files").get_by_role("button").click()
    await expect(background).to_contain_text(["Helper"])
    await transcript(tab).get_by_role("button", name="Stop this subagent").click()
    await expect(background).to_have_count(0)
    await expect(transcript(tab).get_by_role("img", name="cancelled")).to_have_count(2)


async def test_a_long_session_shows_its_end_and_keeps_the_readers_place(agent, site):
    @agent.on_prompt
    async def work(turn):
        for number in map(str, range(*map(int, turn.text.split()))):
            await turn.message(role="thought").append(f"Thought {number}")
            await turn.message().append(f"Line {number}.")

    def line(number):
        return transcript(tab).get_by_text(f"Line {number}.")

    tab = await site.start()
    await site.session.prompt("0 400")
    await expect(line(399)).to_be_in_viewport()
    assert await line(250).count() == 0
    await tab.reload()
    await tab.get_by_role("button", name="Show earlier").click()
    await expect(line(310)).to_be_attached()
    await expect(line(350)).to_be_in_viewport()
    await transcript(tab).locator("details", has_text="Thought 351").locator("summary").click()
    place = await line(350).bounding_box()
    await site.session.prompt("400 550")
    await expect(line(549)).to_be_attached()
    assert await line(350).bounding_box() == pytest.approx(place, abs=1)
    await expect(transcript(tab).get_by_text("Thought 351")).to_be_visible()
    await button(tab, "Jump to the end").click()
    await expect(line(549)).to_be_in_viewport()


async def test_the_list_has_pages_and_any_number_of_sessions_can_be_visited(site, tmp_path):
    tab = await site.start()
    for number in range(55):
        await (await site.client.new_session(tmp_path)).prompt(f"Topic {number}.")
    await tab.reload()
    links = tab.get_by_role("navigation").get_by_role("link")
    await expect(links).to_have_count(50)
    await button(tab, "Older").click()
    await expect(links).to_have_count(6)
    await button(tab, "Newer").click()
    for number in range(46, 55):
        await links.filter(has_text=f"Topic {number}.").click()
        await expect(transcript(tab)).to_contain_text(f"Topic {number}.")
    await tab.go_back()
    await expect(transcript(tab)).to_contain_text("Topic 53.")


async def test_a_prompt_reopens_a_session_that_another_client_closed(site):
    tab = await site.start()
    await site.session.prompt("one")
    await expect(transcript(tab)).to_contain_text("one")
    await site.session.close()
    await send(tab, "two")
    await expect(transcript(tab).get_by_role("article", name="Agent")).to_have_text(["one", "two"])


async def test_a_session_that_another_client_deleted_leaves_the_page(site):
    tab = await site.start()
    await expect(transcript(tab)).to_be_visible()
    await site.client.delete_session(site.session.id)
    await tab.evaluate("dispatchEvent(new Event('visibilitychange'))")  # or wait for the refresh
    await expect(tab.locator(".notice")).to_contain_text("deleted")
    await expect(transcript(tab)).to_have_count(0)


async def test_an_agent_that_needs_a_login_gets_one(agent, site):
    agent.on_login("key", "Use my key")(lambda context: True)
    await site.serve()
    tab = await site.tab()
    await button(tab, "Use my key").click()
    await expect(tab.get_by_role("region", name="Login")).to_have_count(0)
    await button(tab, "New session").click()
    await send(tab, "Hello")
    await expect(transcript(tab).get_by_role("article", name="Agent")).to_have_text("Hello")


async def test_a_tab_keeps_no_update_that_it_has_folded(agent, site):
    @agent.on_prompt
    async def work(turn):
        for _ in range(500):
            await turn.send(v2.AgentMessageChunk("m", v2.TextContent("a"), meta={"a": ["mark"]}))
        await turn.say("Done")

    await site.serve()
    tab = await site.tab()
    await button(tab, "New session").click()
    await send(tab, "Go")
    await expect(transcript(tab)).to_contain_text("Done")
    gc.collect()
    assert sum(type(each) is list and each == ["mark"] for each in gc.get_objects()) < 100
