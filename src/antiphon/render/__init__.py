"""Draws a session on a terminal as its updates come, or as plain text for a pipe.

`Transcript` turns updates into output that is only ever appended to. `Screen` keeps it moving in
an event loop, with the unfinished part redrawn beneath it.
"""

from antiphon.render.layout import make_console
from antiphon.render.screen import Screen
from antiphon.render.transcript import Transcript

__all__ = ["Screen", "Transcript", "make_console"]
