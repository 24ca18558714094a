"""Rewording the errors of a worker's runtime as a cause and a remedy."""

import re
from collections.abc import Sequence

from gpux_tui.base.advice import Advice, Command
from gpux_tui.base.errors import RunError, RunTimeout
from gpux_tui.base.text import listing, shorten, strip_colour

_MISSING_LIBRARY = re.compile(
    r"([\w.+-]+\.so[\d.]*): cannot open shared object"
    r'|depends on "([\w.+-]+\.dll)" which is miss'
)
_OUT_OF_MEMORY = re.compile(
    r"out of memory|failed to allocate|bad_alloc|alloc_failed|outofmemory|available memory of",
    re.IGNORECASE,
)
# When a node fails inside an If or a Loop, both are named. This matches the last, inner one.
_NODE = re.compile(
    r".*while running (?P<op>\S+) node\. Name:'(?P<name>.*?)' Status Message: (?P<reason>.*)",
    re.DOTALL,
)
# A negative size, read as unsigned, asks for exabytes.
_NEGATIVE_SIZE = re.compile(r"(?:allocate|of size) \d{19,}")
_OPENVINO_NODE = re.compile(r"(?P<op>\w+) node with name '(?P<name>.*?)'")
_PREFIX = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .* failed:)?")
# This matches a C++ location and its function's signature, up to the message itself.
_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)? (?:\[with .*?\] )?(?=\S)")
_SHORT_LOCATION = re.compile(r"\S+\.(?:cc|h|cpp):\d+ \w+ ")  # It has only the function's name.
# Windows builds give a qualified name and no signature.
_WINDOWS_LOCATION = re.compile(r"(?<!\S)[A-Za-z]:\\\S+\.(?:cc|h|cpp):\d+ (?:[^\s<]|<[^>]*>)+ ")
_RETHROWN = re.compile(r"Exception from \S+:\d+:\s")  # OpenVINO adds one at each level.
_MAX_SEARCHED_LENGTH = 4000
_MAX_MESSAGE_LENGTH = 400
_SMALLER_DIMENSIONS = "Try smaller dimensions."
# Each has a pattern, a cause that is formatted with the pattern's groups, and a remedy.
_KNOWN_FAILURES = (
    (
        r"Unsupported model IR version: (\d+), max supported IR version: (\d+)",
        "The model has IR version {0}, and this ONNX Runtime reads up to {1}.",
        "Export it with an older IR version, or add an environment with a newer runtime.",
    ),
    (
        r"Opset (\d+) is under development.*?till opset (\d+)",
        "The model uses opset {0}, and this ONNX Runtime supports up to {1}.",
        "Export it with an older opset, or add an environment with a newer runtime.",
    ),
    (
        r"(\S+):(\w+)\(-?\d+\) is not a registered function/op",
        "The operator {1} of the domain {0} is not part of ONNX Runtime.",
        "Add its library with: gpux env add NAME --python PYTHON --library FILE",
    ),
    (
        r"two nodes with same node name \((.*)\)",
        'ONNX Runtime refuses the model because two nodes are both named "{0}".',
        "Export it again with distinct node names.",
    ),
)


class OutOfMemory(RunError):
    """The device or the host had no room for a session or a run."""


class FellBack(RunError):
    """The provider did not load, or took none of the model's nodes."""


class NodeError(RunError):
    """One node failed while the model ran."""

    def __init__(
        self, op: str, node: str, reason: str, log: str = "", suspects: Sequence[str] = ()
    ) -> None:
        """Describe the failure. For an unnamed node, `suspects` are the nodes that it may be."""
        subject = f'The {op} node "{node}"' if node else f"An unnamed {op} node"
        if suspects:
            subject += f" (one of {listing(suspects)})"
        super().__init__(f"{subject} failed: {reason}", "", log)
        self.op = op
        self.node = node
        self.reason = reason


def missing_library(text: str) -> str | None:
    """Return the name of the shared library that a log says is missing, if there is one."""
    matches = _MISSING_LIBRARY.findall(text)
    if not matches:
        return None
    # The provider's own library is named first, and the one that it could not find comes last.
    linux_name, windows_name = matches[-1]
    return str(linux_name or windows_name)


def timeout_error(seconds: float | None) -> RunTimeout:
    return RunTimeout(
        f"The run took longer than the timeout of {seconds or 0:.3g} s, and was stopped.",
        "If the model needs that long, raise runtime.timeout in gpux.yml.",
    )


def runtime_error(kind: str, message: str, log: str = "") -> RunError:
    """Turn an exception that a worker raised into an error for the user.

    `kind` is the name of the exception's class, and `log` is what the native code printed.
    """
    full_log = f"{log}\n{message}".strip()
    if kind == "TimeoutError":
        return timeout_error(None)
    if kind == "BrokenLogits":
        remedy = "Try a higher precision, or another provider."
        return RunError("The model's logits have NaN or infinite values.", remedy, full_log)
    if kind == "Explained":
        cause, _, remedy = message.partition("\n")
        if _OUT_OF_MEMORY.search(cause):
            return OutOfMemory(cause, _SMALLER_DIMENSIONS, full_log)
        return RunError(cause, remedy, full_log)
    if error := _explain_load_failure(message, full_log):
        return error
    if error := _explain_run_failure(kind, message, full_log):
        return error
    if kind == "FellBack":
        remedy = "Check the device and options, or use another target."
        return FellBack(_fallback_cause(message, log), remedy, full_log)
    return RunError(f"ONNX Runtime failed: {_tidy(message)}", "", full_log)


def _explain_load_failure(message: str, log: str) -> RunError | None:
    """Recognize a model that this runtime refuses, or a library that it lacks."""
    for pattern, cause, remedy in _KNOWN_FAILURES:
        if match := re.search(pattern, message, re.DOTALL):
            return RunError(cause.format(*match.groups()), remedy, log)
    if library := missing_library(log):
        remedy = Advice("See: ", Command.LIST_PROVIDERS)
        return RunError(f"The library {library} is missing.", remedy, log)
    return None


def _explain_run_failure(kind: str, message: str, log: str) -> RunError | None:
    """Recognize a node that failed, or a lack of memory."""
    if _NEGATIVE_SIZE.search(message):
        node = _OPENVINO_NODE.search(message) or _NODE.match(message)
        if node:
            op = node["op"].replace("Convolution", "Conv")  # OpenVINO has its own name for it.
            return NodeError(op, node["name"], "The size of its output came out negative.", log)
    if kind == "MemoryError" or _OUT_OF_MEMORY.search(message):
        return OutOfMemory(f"Out of memory: {_tidy(message)}", _SMALLER_DIMENSIONS, log)
    if node := _NODE.match(message):
        return NodeError(node["op"], node["name"], _tidy(node["reason"]), log)
    return None


def _fallback_cause(message: str, log: str) -> str:
    """Say that a provider was not used, and add the last error that ONNX Runtime logged."""
    cause = f"{message}, so the model would have run on CPU."
    error_lines = [line for line in log.splitlines() if "[E:" in line]
    if not error_lines:
        return cause
    _, _, last_error = error_lines[-1].partition("] ")
    return f"{cause} {_tidy(last_error)}"


def _tidy(message: str) -> str:
    """Reduce a native error to one short sentence, without its codes and source locations."""
    message = _RETHROWN.sub("", message)
    message = _PREFIX.sub("", strip_colour(message))
    message = " ".join(message.split())
    message = message[:_MAX_SEARCHED_LENGTH]
    for location in (_WINDOWS_LOCATION, _SOURCE_LOCATION, _SHORT_LOCATION):
        message = location.sub("", message)
    return shorten(message, _MAX_MESSAGE_LENGTH).rstrip(". ") + "."
