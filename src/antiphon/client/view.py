"""One session's incoming side: the fold, and the readers that wait on it."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from typing import TypeVar

from antiphon.client.feed import Feed
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.session.endings import OBSERVED, Endings
from antiphon.session.state import SessionState

Reader = TypeVar("Reader")


class View:
    def __init__(self, bound: int) -> None:
        self.state = SessionState()
        self.endings = Endings(self.state)
        self.on_update: Callable[[v2.SessionUpdate], object] | None = None
        self._bound = bound
        self._loop = asyncio.get_running_loop()
        self._feeds: tuple[Feed, ...] = ()
        self._standby: Feed | None = None  # what `updates` would start with
        self._ended = False
        self._error: BaseException | None = None

    def receive(self, update: v2.SessionUpdate, frame: bytes | None) -> None:
        item = self.state.apply(update)
        for feed in self._feeds:
            feed.push(update, len(frame or encode(update)))
        if self.on_update:
            self.on_update(update)
        if item is None or type(update) in OBSERVED:  # an unstable `StateUpdate` is a subclass
            self.endings.observe(update)

    def open_feed(self) -> Feed:
        feed = Feed(self.state, self._bound, self._loop)
        self._feeds += (feed,)
        if self._ended:
            feed.close(self._error)
        return feed

    def restore_feed(self, feed: Feed) -> None:
        self._feeds += (feed,)

    def drop_feed(self, feed: Feed) -> None:
        feeds = self._feeds
        self._feeds = () if feeds == (feed,) else tuple(each for each in feeds if each is not feed)

    def feed_for_prompt(self) -> Feed:
        """Return a feed that starts now. What was kept for `updates` is no longer news."""
        if (feed := self._standby) and feed.is_unused():
            self._standby = None
            return feed
        self.stand_down()
        return self.open_feed()

    def stand_by(self) -> None:
        """Keep what comes from now on for the next `updates`, so that it misses nothing."""
        if not self._standby:
            self._standby = self.open_feed()

    def stand_down(self) -> None:
        if self._standby:
            self.drop_feed(self._standby)
            self._standby = None

    def updates(self, read: Callable[[Feed], Reader]) -> Reader:
        feed, self._standby = self._standby or self.open_feed(), None
        reader = read(feed)
        weakref.finalize(reader, self._left, feed).atexit = False
        return reader

    def _left(self, feed: Feed) -> None:
        """The reader left its loop. The next one goes on from there."""
        self.stand_down()
        self._standby = feed

    def end(self, error: BaseException | None) -> None:
        """End every feed, because the session or its connection is over."""
        self._ended, self._error = True, error
        for feed in self._feeds:
            feed.close(error)
