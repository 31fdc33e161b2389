"""A session as one HTML file that has no script and loads nothing."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import Final

from markupsafe import Markup

from antiphon.render.html.content import show
from antiphon.render.html.parts import Document, Part
from antiphon.render.html.transcript import Transcript, title_of
from antiphon.session.tree import SessionTree

STYLE: Final = files("antiphon.render.html").joinpath("transcript.css").read_text("utf-8")


def export_html(*sessions: tuple[SessionTree, str | None]) -> str:
    """Return each session whole, with its subagents. Paths are shown relative to its folder."""

    def session(part: Part, tree: SessionTree, cwd: str | None) -> Markup:
        transcript = Transcript(tree.state_of, cwd)
        timeline = part.place("timeline", transcript.timeline, tree.root_id)
        plans = part.place("plans", transcript.plans, tree.root_id)
        return Markup(show.exported_session(title_of(tree.root), timeline + plans))

    body = Markup().join(Document(session, *each, whole=True).html() for each in sessions)
    digest = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
    title = ", ".join(title_of(tree.root) for tree, _ in sessions)
    return str(show.export(title, Markup(STYLE), digest, body))
