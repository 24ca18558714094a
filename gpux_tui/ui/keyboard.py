"""Keys handled strictly in the order in which they were typed.

Textual passes a key through several queues, and acts on a priority key at once. So in a burst, as
over a slow link, ctrl+s could overtake the text before it, and a key could reach a pane that the
previous key had left.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_PATIENCE_SECONDS = 0.5  # for a widget that goes away before it answers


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

    async def run(self) -> None:
        app = self._app
        while True:
            event = await self.waiting.get()
            screen = app.screen
            path = (screen.focused or screen).ancestors_with_self
            app.call_later(self._handle, event)
            for pump in (app, screen, *path):
                await _drained(pump)
            if app.screen_stack and app.screen is not screen:  # a dialog opened or closed
                await _drained(app.screen)
                await _drained(app)
            self.waiting.task_done()
