"""ONNX Runtime's errors, said again with their cause and a remedy."""

import re
from collections.abc import Sequence

from gpux_tui.base.errors import RunError, RunTimeout
from gpux_tui.base.text import listing, shorten, strip_colour

_MISSING_LIBRARY = re.compile(
    r"([\w.+-]+\.so[\d.]*): cannot open shared object|depends on \"([\w.+-]+\.dll)\" which is miss"
)
_OUT_OF_MEMORY = re.compile(
    r"out of memory|failed to allocate|bad_alloc|alloc_failed|outofmemory|available memory of",
    re.IGNORECASE,
)
# Of an If or Loop and the node in its body, the last is the one that failed.
_NODE = re.compile(r".*while running (\S+) node\. Name:'(.*?)' Status Message: (.*)", re.DOTALL)
# A negative size, read as unsigned, asks for exabytes.
_NEGATIVE_SIZE = re.compile(r"(?:allocate|of size) \d{19,}")
_OPENVINO_NODE = re.compile(r"(\w+) node with name '(.*?)'")
_PREFIX = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .* failed:)?")
# A C++ location, then the signature of the function, up to the message itself.
_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)? (?:\[with .*?\] )?(?=\S)")
_SHORT_LOCATION = re.compile(r"\S+\.(?:cc|h|cpp):\d+ \w+ ")  # with only the function's name
# Windows builds give a qualified name and no signature.
_WINDOWS_LOCATION = re.compile(r"(?<!\S)[A-Za-z]:\\\S+\.(?:cc|h|cpp):\d+ (?:[^\s<]|<[^>]*>)+ ")
_RETHROWN = re.compile(r"Exception from \S+:\d+:\s")  # OpenVINO adds one at each level
_KNOWN = (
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


class NodeError(RunError):
    """One node failed while the model ran."""

    def __init__(
        self, op: str, node: str, reason: str, log: str = "", suspects: Sequence[str] = ()
    ) -> None:
        """`suspects` are the nodes that one without a name may be."""
        which = f'The {op} node "{node}"' if node else f"An unnamed {op} node"
        among = f" (one of {listing(suspects)})" if suspects else ""
        super().__init__(f"{which}{among} failed: {reason}", "", log)
        self.op, self.node, self.reason = op, node, reason


def missing_library(text: str) -> str | None:
    found = _MISSING_LIBRARY.findall(text)
    # The provider's own library is named first; what it could not find comes last.
    return "".join(found[-1]) if found else None


def timeout_error(seconds: float | None) -> RunTimeout:
    return RunTimeout(
        f"The run took longer than the timeout of {seconds or 0:.3g} s, and was stopped.",
        "If the model needs that long, raise runtime.timeout in gpux.yml.",
    )


def _tidy(message: str) -> str:
    message = _RETHROWN.sub("", message)
    message = " ".join(_PREFIX.sub("", strip_colour(message)).split())
    message = _WINDOWS_LOCATION.sub("", message[:4000])
    message = _SHORT_LOCATION.sub("", _SOURCE_LOCATION.sub("", message))
    return shorten(message, 400).rstrip(". ") + "."


def runtime_error(kind: str, message: str, log: str = "") -> RunError:
    """`kind` is the name of the exception's class, and `log` what the native code printed."""
    whole = f"{log}\n{message}".strip()
    if kind == "TimeoutError":
        return timeout_error(None)
    if kind == "BrokenLogits":
        remedy = "Try a higher precision, or another provider."
        return RunError("The model's logits have NaN or infinite values.", remedy, whole)
    if kind == "Explained":
        cause, _, remedy = message.partition("\n")
        if _OUT_OF_MEMORY.search(cause):
            return OutOfMemory(cause, "Try smaller dimensions.", whole)
        return RunError(cause, remedy, whole)
    for pattern, cause, remedy in _KNOWN:
        if found := re.search(pattern, message, re.DOTALL):
            return RunError(cause.format(*found.groups()), remedy, whole)
    if library := missing_library(whole):
        return RunError(f"The library {library} is missing.", "See: gpux providers", whole)
    if _NEGATIVE_SIZE.search(message) and (
        found := _OPENVINO_NODE.search(message) or _NODE.match(message)
    ):
        reason = "The size of its output came out negative."
        return NodeError(found[1].replace("Convolution", "Conv"), found[2], reason, whole)
    if kind == "MemoryError" or _OUT_OF_MEMORY.search(message):
        return OutOfMemory(f"Out of memory: {_tidy(message)}", "Try smaller dimensions.", whole)
    if found := _NODE.match(message):
        return NodeError(found[1], found[2], _tidy(found[3]), whole)
    if kind == "FellBack":
        errors = [line.partition("] ")[2] for line in log.splitlines() if "[E:" in line]
        reason = f" {_tidy(errors[-1])}" if errors else ""
        cause = f"{message}, so the model would have run on CPU.{reason}"
        return RunError(cause, "Check the device and options, or use another target.", whole)
    return RunError(f"ONNX Runtime failed: {_tidy(message)}", "", whole)
