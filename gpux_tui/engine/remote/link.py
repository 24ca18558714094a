"""Frames over one pair of byte streams, with a heartbeat so that both ends notice a silence.

A frame is two 4-byte lengths, a JSON header and a payload. A heartbeat has an empty header.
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
_HEARTBEAT_SECONDS = 2.0
_LENGTHS = struct.Struct("<II")
Header = dict[str, Any]


class Link:
    """One end of the link. It is safe to use from many threads.

    `on_silence` must break the streams, since that is what ends any wait on them.
    """

    def __init__(self, reader: Any, writer: Any, on_silence: Callable[[], object]) -> None:
        self._reader = reader
        self._writer = writer
        self._on_silence = on_silence
        self._write_lock = threading.Lock()
        self._ended = threading.Event()
        self._last_received = time.monotonic()
        # These need a thread each, since a heartbeat can be stuck in a write.
        for loop in (self._send_heartbeats, self._watch_for_silence):
            threading.Thread(target=loop, daemon=True, name="gpux-link").start()

    def send(self, header: Header, payload: bytes = b"") -> None:
        """Send a frame. If the link is broken the frame is lost, and `frames` ends."""
        header_bytes = json.dumps(header, default=asdict).encode()
        lengths = _LENGTHS.pack(len(header_bytes), len(payload))
        with self._write_lock, suppress(OSError, ValueError):
            self._writer.write(lengths + header_bytes + payload)
            self._writer.flush()

    def frames(self) -> Iterator[tuple[Header, bytes]]:
        """Yield the header and payload of each frame but the heartbeats, until the link ends."""
        with suppress(EOFError, OSError, ValueError):
            while True:
                header_length, payload_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
                header = json.loads(self._read(header_length))
                payload = self._read(payload_length)
                if header:
                    yield header, payload
        self._ended.set()

    def _read(self, count: int) -> bytes:
        chunks = []
        while count > 0:
            chunk = self._reader.read1(min(count, CHUNK_BYTES))
            if not chunk:
                raise EOFError
            self._last_received = time.monotonic()  # A slow link is not a silent one.
            chunks.append(chunk)
            count -= len(chunk)
        return b"".join(chunks)

    def _send_heartbeats(self) -> None:
        while not self._ended.wait(_HEARTBEAT_SECONDS):
            self.send({})

    def _watch_for_silence(self) -> None:
        while True:
            remaining_seconds = self._last_received + SILENCE_SECONDS - time.monotonic()
            if remaining_seconds <= 0:
                self._on_silence()
                return
            if self._ended.wait(remaining_seconds):
                return
