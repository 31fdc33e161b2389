import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from playwright.async_api import expect
from starlette.routing import Mount
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from antiphon.relay import relay_host
from antiphon.server import Server, create_app, page
from tests.support.browser import button, send, transcript
from tests.support.command import ANTIPHON

pytestmark = pytest.mark.asyncio(loop_scope="session")


def socket_of(url, **options):
    return connect(f"ws{url.removeprefix('http')}page", proxy=None, **options)


async def shown_until(socket, words):
    """Return the HTML of all frames up to the one that has `words`."""
    html = ""
    while words not in html:
        html += "".join(part for _, part in json.loads(await socket.recv())["parts"])
        await socket.send('{"do": "shown"}')
    return html


async def test_the_token_leaves_the_address_and_is_in_no_request(site):
    requests = []
    site.profile.on("request", lambda request: requests.append(request))
    tab = await site.start()
    await expect(transcript(tab)).to_be_visible()
    devtools = await site.profile.new_cdp_session(tab)
    entries = (await devtools.send("Page.getNavigationHistory"))["entries"]
    assert [entry["url"] for entry in entries[1:]] == [f"{site.url}#session={site.session.id}"]
    sent = [(request.url, await request.all_headers()) for request in requests]
    assert len(sent) >= 4
    assert site.access.token not in str(sent)
    assert await site.profile.storage_state() == {"cookies": [], "origins": []}

    await expect(
        transcript(await site.visit(tab.url))
    ).to_be_visible()  # a second tab asks the first


@pytest.mark.parametrize("as_link", [False, True])
async def test_without_the_token_the_page_asks_for_it(site, as_link):
    await site.serve()
    tab = await site.tab(token="wrong")
    await expect(tab.get_by_role("alert")).to_contain_text("does not accept")
    token = site.access.token
    await tab.get_by_label("Token").fill(page.address(site.url, token) if as_link else token)
    await button(tab, "Continue").click()
    await expect(button(tab, "New session")).to_be_visible()


@pytest.mark.parametrize(
    ("hello", "code"),
    [("{}", 4401), ('{"token": "wrong é"}', 4401), ('{"token": 1}', 1008), (b"\0", 1008)],
)
async def test_a_socket_without_the_token_gets_nothing(agent, hello, code):
    async with Server(create_app(agent)) as server, socket_of(server.url) as socket:
        await socket.send(hello)
        with pytest.raises(ConnectionClosed) as closing:
            await socket.recv()
    assert closing.value.rcvd.code == code


async def test_other_sites_can_neither_frame_the_page_nor_reach_its_socket(agent):
    async with Server(create_app(agent)) as server, httpx2.AsyncClient(trust_env=False) as http:
        policy = (await http.get(server.url)).headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        assert (await http.get(server.url, headers={"host": "other.test"})).status_code == 403
        with pytest.raises(InvalidStatus, match="403"):
            await socket_of(server.url, origin="http://127.0.0.1:1")


async def test_a_watcher_sees_no_controls_and_gains_nothing_by_sending_their_actions(agent, site):
    @agent.on_prompt
    async def work(turn):
        turn.background("Watch files", lambda tool: asyncio.Event().wait())
        await turn.require("May I?")

    await site.start(on_permission=lambda permission: asyncio.Event().wait())
    site.session.prompt("Go")
    tab = await site.tab(site.session.id, "only-watching")
    await expect(tab.get_by_role("main").get_by_role("status")).to_have_text("Needs an answer")
    await expect(transcript(tab)).to_contain_text("Watch files")
    assert await tab.locator("#root :is(button, input, select, textarea):visible").count() == 0

    named = {"session": site.session.id}
    async with socket_of(site.url) as socket:
        await socket.send(json.dumps({"token": "only-watching", **named}))
        await shown_until(socket, "Watch files")
        await socket.send(json.dumps({"do": "stop", **named}))
        await socket.send(json.dumps({"do": "prompt", "text": "More", "key": "k", **named}))
        await shown_until(socket, "notice red")
    assert site.session.state.status.state == "requires_action"
    assert len(site.session.state.user_messages) == 1


async def test_a_user_sees_nothing_of_anothers_session(site):
    await site.serve(authenticate=lambda token, request: token)
    tab = await site.tab(token="ada")
    await button(tab, "New session").click()
    await send(tab, "A secret")
    await expect(transcript(tab)).to_contain_text("A secret")
    other = await site.tab(tab.url.rpartition("=")[2], token="alan")
    await expect(other.get_by_role("main")).to_contain_text("could not be opened")
    assert "A secret" not in await other.content()


async def test_the_page_works_under_a_prefix(agent, site):
    outer, inner = create_app(agent.host(":memory:")), create_app(agent.host(":memory:"))
    outer.router.routes[:] = [Mount("/tools/agent", inner)]
    async with inner.lifespan(), Server(outer) as server:
        tab = await site.visit(page.address(f"{server.url}tools/agent", inner.access.token))
        await button(tab, "New session").click()
        await send(tab, "Hello")
        await expect(transcript(tab).get_by_role("article", name="Agent")).to_have_text("Hello")
        await tab.close()


async def test_the_page_says_why_the_agent_did_not_start(site):
    dying = [sys.executable, "-c", "raise SystemExit('Loading\\n' * 30 + 'Set API_KEY')"]
    app = create_app(relay_host(dying, store=":memory:", shared=True))
    async with Server(app) as server:
        tab = await site.visit(page.address(server.url, app.access.token))
        await expect(tab.get_by_role("status")).to_contain_text("Set API_KEY")
        await tab.close()


async def test_the_printed_link_opens_the_page_without_disclosing_a_chosen_token(
    site, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTIPHON_TOKEN", "a-token-of-my-own")
    command = [*ANTIPHON, "serve", "--port", "0", "--app", "antiphon.demo.agent:agent"]
    server = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, cwd=tmp_path)
    try:
        link = (await server.stdout.readline()).decode().strip()
        assert "a-token-of-my-own" not in link
        await expect(button(await site.visit(link), "New session")).to_be_visible()
        url, _, secret = link.partition("#pass=")
        async with httpx2.AsyncClient(trust_env=False) as http:
            answer = await http.post(f"{url}acp", headers={"authorization": f"Bearer {secret}"})
        assert answer.status_code == 401
    finally:
        server.terminate()
        await server.communicate()
