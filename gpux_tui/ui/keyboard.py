"""Keys handled in the order in which they were typed, except that stopping never waits long.

Textual passes a key through several queues, and acts on a priority key at once. So in a burst, as
over a slow link, ctrl+s could overtake the text before it, and a key could reach a pane that the
previous key had left.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_QUEUE_TIMEOUT_SECONDS = 0.5  # A widget may be removed before it has emptied its queue.
_GRACE_SECONDS = 0.25  # Escape and ctrl+q wait this long, so that a short burst stays in order.
_FRAME_SECONDS = 0.1  # While keys are waiting, frames are this far apart.
_DRAWING_SECONDS = 0.01
_MAX_LOOP_TURNS = 100  # The messages that one key causes get this many turns of the event loop.


async def _wait_for_queue(pump: MessagePump) -> None:
    """Wait until a widget or the app has handled the messages that are in its queue now."""
    reached = asyncio.Event()
    is_queued = pump.call_later(reached.set)
    if is_queued:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reached.wait(), _QUEUE_TIMEOUT_SECONDS)


async def _spin_until_idle(pumps: Sequence[MessagePump]) -> bool:
    """Let the event loop turn until all the queues are empty. Return False if they never are."""
    for _ in range(_MAX_LOOP_TURNS):
        await asyncio.sleep(0)
        if not any(pump.message_queue_size for pump in pumps):
            return True
    return False


class Keyboard:
    """Holds keys until `run` starts, then lets each finish before the next."""

    def __init__(self, app: App[None], handle: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app = app
        self._handle = handle
        self.waiting: asyncio.Queue[events.Event] = asyncio.Queue()
        self._unhandled: set[events.Event] = set()  # A waiting key that is not in here is dropped.

    def put(self, event: events.Event) -> None:
        self.waiting.put_nowait(event)
        self._unhandled.add(event)
        if isinstance(event, events.Key) and event.key in ("escape", "ctrl+q"):
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._overtake, event)

    def _overtake(self, event: events.Key) -> None:
        """Act on ctrl+q or Escape before the keys ahead of it. Escape does so only to cancel."""
        if event not in self._unhandled:
            return
        if event.key == "ctrl+q":
            self._unhandled.clear()  # Those keys must not answer the question about unsaved edits.
            self._app.call_later(self._app.run_action, "quit")
        elif self._app.check_action("cancel", ()):
            self._unhandled.remove(event)
            self._app.call_later(self._app.run_action, "cancel")

    async def _dispatch(self, event: events.Event) -> None:
        """Give a key to Textual, and wait for the messages that it causes."""
        app = self._app
        screen = app.screen
        recipients = (screen.focused or screen).ancestors_with_self
        app.call_later(self._handle, event)
        is_idle = await _spin_until_idle(recipients)
        if not is_idle:
            for pump in (app, screen, *recipients):
                await _wait_for_queue(pump)
        if app.screen_stack and app.screen is not screen:  # A dialog opened or closed.
            await _wait_for_queue(app.screen)
            await _wait_for_queue(app)

    async def _process(self, event: events.Event) -> None:
        if event in self._unhandled:
            self._unhandled.remove(event)
            await self._dispatch(event)
        self.waiting.task_done()

    async def _process_burst(self, first_event: events.Event) -> None:
        """Handle several keys in one frame, since drawing costs more than a key does."""
        with self._app.batch_update():
            deadline = time.monotonic() + _FRAME_SECONDS
            await self._process(first_event)
            while not self.waiting.empty() and time.monotonic() < deadline:
                await self._process(self.waiting.get_nowait())
        if self._app.screen_stack:  # Textual has dropped any frame that came during the batch.
            self._app.screen.refresh()
        await asyncio.sleep(_DRAWING_SECONDS)

    async def run(self) -> None:
        while True:
            event = await self.waiting.get()
            if self.waiting.empty():
                await self._process(event)
            else:
                await self._process_burst(event)
