"""Serves an agent's sessions over WebSocket and Streamable HTTP, with a web page."""

from antiphon.extras import needs_extra

with needs_extra("remote", "Serving"):
    from antiphon.server.access import Access, Visitor
    from antiphon.server.app import App, create_app
    from antiphon.server.running import Server

__all__ = ["Access", "App", "Server", "Visitor", "create_app"]
