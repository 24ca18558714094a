"""A worker that runs the user's own task file, one call at a time, on its main thread."""

import contextlib
import faulthandler
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import wire
from .task_modules import HeldModules
from .task_values import Misuse, as_feeds, as_number, as_prediction

FUNCTIONS = ("preprocess", "postprocess", "metric", "agrees")
DIRECTION = "HIGHER_IS_BETTER"
_STDERR = 2


def _additions(before: dict[str, Any], after: dict[str, Any]) -> bytes | None:
    """Return what `preprocess` put into its row, for `postprocess` in any of these workers."""
    added = {key: cell for key, cell in after.items() if before.get(key, before) is not cell}
    if not added:
        return None
    try:
        return pickle.dumps(added)
    except Exception as error:
        raise Misuse(f"put a value in the row that cannot be pickled ({error})") from None


class Operations:
    """Each public method is a request that the parent can make."""

    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}
        # These are the arguments of the metric: the rows, and lists of predictions for them.
        self._rows: list[dict[str, Any]] = []
        self._predictions: list[list[dict[str, Any]]] = []

    def load(self, file: str, sources: dict[str, bytes]) -> dict[str, Any]:
        sys.argv = [file]
        module = HeldModules(Path(file).parent, sources).run(Path(file))
        for name in FUNCTIONS:
            function = getattr(module, name, None)
            if callable(function):
                self._functions[name] = function
            elif function is not None:
                raise Misuse(f"has a {name} that is not a function")
        higher_is_better = getattr(module, DIRECTION, True)
        if not isinstance(higher_is_better, (bool, np.bool_)):
            raise Misuse(f"sets {DIRECTION} to {higher_is_better!r}, and not to True or False")
        return {"functions": list(self._functions), "higher_is_better": higher_is_better}

    def preprocess(self, row: dict[str, Any]) -> dict[str, Any]:
        before = dict(row)
        feeds = as_feeds(self._functions["preprocess"](row))
        return {"feeds": feeds, "additions": _additions(before, row)}

    def postprocess(
        self, outputs: dict[str, Any], row: dict[str, Any], additions: bytes | None
    ) -> dict[str, Any]:
        if additions:
            row.update(pickle.loads(additions))
        return as_prediction(self._functions["postprocess"](outputs, row))

    def agrees(self, prediction: dict[str, Any], reference: dict[str, Any]) -> bool:
        verdict = self._functions["agrees"](prediction, reference)
        if not isinstance(verdict, (bool, np.bool_)):
            raise Misuse(f"returned {type(verdict).__name__}, and not True or False")
        return bool(verdict)

    def hold(self, predictions: list[list[bytes]]) -> None:
        """Keep predictions, so that the metric can be taken of many samples. Their rows follow."""
        self._rows = []
        self._predictions = [list(map(wire.unpack, of_target)) for of_target in predictions]

    def hold_rows(self, rows: list[bytes]) -> None:
        self._rows += map(wire.unpack, rows)

    def metric(self, counts: np.ndarray) -> list[float]:
        """Return the metric of each list of predictions, with each row repeated `counts` times."""
        indices = np.repeat(np.arange(len(counts)), counts).tolist()
        values = []
        for predictions in self._predictions:
            # The dicts are copied, since a metric may take keys out of them.
            chosen = [dict(predictions[index]) for index in indices]
            rows = [dict(self._rows[index]) for index in indices]
            values.append(as_number(self._functions["metric"](chosen, rows)))
        return values


def _describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Misuse):
        return {"misuse": str(error)}
    frames = [[frame.filename, frame.lineno] for frame in traceback.extract_tb(error.__traceback__)]
    summary = traceback.format_exception_only(type(error), error)[0]
    if isinstance(error, SyntaxError):
        frames.append([error.filename, error.lineno])
        summary = f"{type(error).__name__}: {error.msg}"
    return {
        "summary": summary.strip(),
        "frames": frames,
        "traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__)),
        "missing_module": error.name if isinstance(error, ModuleNotFoundError) else None,
    }


def _answer(operations: Operations, request: dict[str, Any], log: int) -> dict[str, Any]:
    """Run one request. If it outlasts its time, the process logs where it is, and ends."""
    arguments = request["arguments"]
    # This timer is a native thread, so it also ends code that never lets go of the GIL.
    faulthandler.dump_traceback_later(arguments.pop("seconds"), exit=True, file=log)
    try:
        os.chdir(arguments.pop("folder"))
        return {"value": getattr(operations, request["operation"])(**arguments)}
    except BaseException as error:  # This includes the SystemExit of sys.exit.
        return {"failure": _describe(error)}
    finally:
        faulthandler.cancel_dump_traceback_later()


def _mark_log(log: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The task may have closed or replaced them.
            stream.flush()
    os.write(log, f"\n{wire.LOG_MARK}\n".encode())


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Answer requests until the parent closes their pipe, and then end the process."""
    log = os.dup(_STDERR)
    faulthandler.enable(log)
    operations = Operations()
    replies.write(b"\n" + wire.GREETING)
    replies.flush()
    try:
        while True:
            request = wire.receive(requests)
            result = _answer(operations, request, log)
            _mark_log(log)
            wire.send(replies, {"id": request["id"], "result": result})
    except EOFError:
        os._exit(0)  # A normal exit would wait for any thread that the task has started.
