"""Many conversations over one pair of byte streams, whose silence both ends notice.

A frame is two 4-byte lengths, a JSON header and a payload.
"""

import json
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

SILENCE_SECONDS = 15.0
CHUNK_BYTES = 2**18
_BEAT_SECONDS = 2.0
_LENGTHS = struct.Struct("<II")
Header = dict[str, Any]


class Link:
    """Safe to use from many threads. `on_silence` must break the streams, which ends any wait."""

    def __init__(self, reader: Any, writer: Any, on_silence: Callable[[], object]) -> None:
        self._reader, self._writer, self._on_silence = reader, writer, on_silence
        self._writing, self._ended = threading.Lock(), threading.Event()
        self._heard = time.monotonic()
        # Apart, since a beat can be stuck in a write.
        for loop in (self._beat, self._watch):
            threading.Thread(target=loop, daemon=True, name="gpux-link").start()

    def send(self, header: Header, payload: bytes = b"") -> None:
        """A broken link loses the frame, and ends `frames`."""
        text = json.dumps(header, default=asdict).encode()
        with self._writing, suppress(OSError, ValueError):
            self._writer.write(_LENGTHS.pack(len(text), len(payload)) + text + payload)
            self._writer.flush()

    def _read(self, count: int) -> bytes:
        parts = []
        while count:
            if not (part := self._reader.read1(min(count, CHUNK_BYTES))):
                raise EOFError
            self._heard = time.monotonic()  # a slow link is not a silent one
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def frames(self) -> Iterator[tuple[Header, bytes]]:
        with suppress(EOFError, OSError, ValueError):
            while True:
                text, payload = map(self._read, _LENGTHS.unpack(self._read(_LENGTHS.size)))
                if header := json.loads(text):
                    yield header, payload
        self._ended.set()

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            self.send({})

    def _watch(self) -> None:
        while (left := self._heard + SILENCE_SECONDS - time.monotonic()) > 0:
            if self._ended.wait(left):
                return
        self._on_silence()
