"""Real Chromium on the web page of a real server."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

expect.set_options(timeout=30_000)

HOSTILE = """\
<script>window.hacked = 1</script> <img src=x onerror="window.hacked = 1">
<div id="root" data-part></div> <button data-do="new">Press</button> <style>*{display:none}</style>

[script](javascript:window.hacked=1) [entity](&#106;avascript:alert(1)) <javascript:alert(1)>
[data](data:text/html,x) [relative](/acp) [fragment](#token=x) ![beacon](http://localhost/x.png)
![inline](data:image/svg+xml,x) [quote](http://localhost/"onclick="alert(1) "a false title")

```"><script>alert(1)</script>
</code></pre><script>alert(1)</script>
```

\x1b]52;c;aGk=\x07 \x1b]8;;javascript:alert(1)\x1b\\link\x1b]8;;\x1b\\ \x1b[2J \u202e &#x202e; end
"""


@asynccontextmanager
async def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("No Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        try:
            yield browser
        finally:
            await browser.close()


async def send(tab, text):
    box = tab.get_by_role("textbox", name="Prompt")
    await box.fill(text)
    await box.press("Enter")


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


def transcript(tab):
    return tab.get_by_role("region", name="Transcript")
