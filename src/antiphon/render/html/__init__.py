"""Draws a session as HTML: part by part for the web page, or whole as one file."""

from antiphon.extras import needs_extra

with needs_extra("remote", "HTML"):
    from antiphon.render.html.export import export_html

__all__ = ["export_html"]
