"""Keys handled in the order in which they were typed, except that stopping never waits long.

Textual passes a key through several queues, and acts on a priority key at once. So in a burst, as
over a slow link, ctrl+s could overtake the text before it, and a key could reach a pane that the
previous key had left.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_PATIENCE_SECONDS = 0.5  # for a widget that goes away before it answers
_GRACE_SECONDS = 0.25  # in which a short burst still ends in order, before Escape or ctrl+q
_FRAME_SECONDS = 0.1  # between two frames, while keys are waiting
_MOST_TURNS = 100  # of the event loop, for the messages that one key causes


async def _drained(pump: MessagePump) -> None:
    reached = asyncio.Event()
    if pump.call_later(reached.set):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reached.wait(), _PATIENCE_SECONDS)


class Keyboard:
    """Holds keys until `run` starts, then lets each finish before the next."""

    def __init__(self, app: App[None], handle: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app, self._handle = app, handle
        self.waiting: asyncio.Queue[events.Event] = asyncio.Queue()
        self._unhandled: set[events.Event] = set()

    def put(self, event: events.Event) -> None:
        self.waiting.put_nowait(event)
        self._unhandled.add(event)
        if isinstance(event, events.Key) and event.key in ("escape", "ctrl+q"):
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._overtake, event)

    def _overtake(self, event: events.Key) -> None:
        """Escape goes first only to cancel work. The keys that ctrl+q passes are dropped."""
        if event not in self._unhandled:
            return
        if event.key == "ctrl+q":
            self._unhandled.clear()  # they must not answer the question about unsaved edits
            self._app.call_later(self._app.run_action, "quit")
        elif self._app.check_action("cancel", ()):
            self._unhandled.remove(event)
            self._app.call_later(self._app.run_action, "cancel")

    async def _finish(self, event: events.Event) -> None:
        app, screen = self._app, self._app.screen
        path = (screen.focused or screen).ancestors_with_self
        app.call_later(self._handle, event)
        for _ in range(_MOST_TURNS):
            await asyncio.sleep(0)
            if not any(pump.message_queue_size for pump in path):
                break
        else:
            for pump in (app, screen, *path):
                await _drained(pump)
        if app.screen_stack and app.screen is not screen:  # a dialog opened or closed
            await _drained(app.screen)
            await _drained(app)

    async def _take(self, event: events.Event) -> None:
        if event in self._unhandled:
            self._unhandled.remove(event)
            await self._finish(event)
        self.waiting.task_done()

    async def run(self) -> None:
        while True:
            event = await self.waiting.get()
            if self.waiting.empty():
                await self._take(event)
                continue
            # Drawing costs more than a key does, so keys that are waiting share a frame.
            with self._app.batch_update():
                due = time.monotonic() + _FRAME_SECONDS
                await self._take(event)
                while not self.waiting.empty() and time.monotonic() < due:
                    await self._take(self.waiting.get_nowait())
            if self._app.screen_stack:  # Textual has dropped any frame that came during the batch
                self._app.screen.refresh()
            await asyncio.sleep(0.01)
