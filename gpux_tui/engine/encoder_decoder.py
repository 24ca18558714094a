"""An encoder and a decoder, which run as one model: from features to tokens."""

import json
import threading
from collections import Counter
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np

from .backends import Backend
from .cache import Cache
from .spec import FORCED_INPUT, PROMPT_INPUT, WhisperTokens, without_controls
from .whisper import decode_window


def _token_list(tensor: Any) -> list[int]:
    return list(np.ravel(tensor).tolist())


class EncoderDecoder(Backend):
    """The loop over the tokens stays in the worker, so no pipe is crossed for each of them."""

    def __init__(self, encoder: Backend, decoder: Backend, special: WhisperTokens) -> None:
        self._encoder = encoder
        self._decoder = decoder
        self._special = special
        self._part_ns: Counter[str] = Counter()
        self._lock = threading.Lock()
        self.load_ms = encoder.load_ms + decoder.load_ms
        self.device = encoder.device
        self._join_placements()

    def _join_placements(self) -> None:
        if self._encoder.placement is not None and self._decoder.placement is not None:
            self.placement = self._encoder.placement + self._decoder.placement

    def _encode(self, feeds: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        """Return the decoder's inputs that the encoder gives."""
        features = without_controls(feeds)
        outputs = self._encoder.for_inputs(features).run(features, timeout)
        decoder = self._decoder.decoder
        return {
            name: outputs[output].astype(decoder.dtypes[name], copy=False)
            for name, output in decoder.from_encoder.items()
        }

    def _decode(self, cache: Cache, feeds: dict[str, Any]) -> dict[str, Any]:
        prompt = _token_list(feeds.get(PROMPT_INPUT, self._special.prompt))
        forced = _token_list(feeds.get(FORCED_INPUT, []))
        return decode_window(cache, self._special, prompt, forced)

    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        started_ns = perf_counter_ns()
        encoded = self._encode(feeds, timeout)
        encoded_ns = perf_counter_ns()
        cache = self._decoder.open_cache()
        cache.attend_to(encoded)
        outputs = self._decode(cache, feeds)
        ended_ns = perf_counter_ns()
        with self._lock:
            self._part_ns.update(encoder=encoded_ns - started_ns, decoder=ended_ns - encoded_ns)
        if self.placement is None:  # An older runtime tells it only after a run.
            self._join_placements()
        return outputs

    def take_part_times(self) -> dict[str, int]:
        with self._lock:
            times = dict(self._part_ns)
            self._part_ns.clear()
        return times

    def decoder_inputs(self, feeds: dict[str, Any], one_step: bool) -> dict[str, Any]:
        """Return the inputs of one run of the decoder, on the tokens that these features give.

        That run reads all of the tokens, or with `one_step` the middle one.
        """
        recorded: dict[str, Any] = {}

        def record_and_run(decoder_feeds: dict[str, Any]) -> dict[str, Any]:
            recorded.update(decoder_feeds)
            return self._decoder.run(decoder_feeds)

        cache = Cache(self._decoder.decoder, record_and_run)
        cache.attend_to(self._encode(feeds, None))
        tokens = _token_list(self._decode(cache, feeds)["tokens"])
        if one_step:
            middle = len(tokens) // 2
            cache.rewind(middle, len(tokens))
            next(cache.read([tokens[middle]]))
        else:
            cache.rewind(0, len(tokens))
            next(cache.read(tokens))
        return recorded

    def end_profiling(self) -> str:
        """Write the events of both parts into one file."""
        path = Path(self._encoder.end_profiling())
        decoder_path = Path(self._decoder.end_profiling())
        events = json.loads(path.read_bytes()) + json.loads(decoder_path.read_bytes())
        path.write_text(json.dumps(events))
        decoder_path.unlink()
        return str(path)
