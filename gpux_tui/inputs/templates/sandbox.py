"""Jinja's sandbox with a limit on time, and a limit on memory that each operation checks first."""

import itertools
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from gpux_tui.base import limits
from gpux_tui.inputs.templates import memory, sizes
from gpux_tui.inputs.templates.memory import MAX_UNCOUNTED_SIZE, RenderMemory
from gpux_tui.inputs.templates.sizes import selection_size, size_of, written_size

_MEMORY: ContextVar[RenderMemory] = ContextVar("template_memory")
# The clock is not read on each line of the sandbox's own code, which would slow every render.
_UNTRACED_FILES = (__file__, memory.__file__, sizes.__file__)
_JINJA_ARGUMENTS = ("_loop_vars", "_block_vars")  # Jinja adds these to every call.


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # A namespace can change after it was measured, so its text must not show what it holds.
        return "<Namespace>"


def _materialize(value: Any) -> Any:
    """Read an iterator into a list, since it has no size before that. Other values stay."""
    return list(value) if isinstance(value, Iterator) else value


def _run_bounded(
    size: int, operation: Callable[[], Any], measure: Callable[[Any], int] = size_of
) -> Any:
    """Do an operation that may need this size, and count its result."""
    held = _MEMORY.get()
    held.require(size)
    result = operation()
    if isinstance(result, str | int | float | Collection):
        return held.hold(result, measure(result))
    if isinstance(result, Iterator) and not isinstance(result, LoopContext):
        items = list(result)
        return iter(held.hold(items, measure(items)))
    return held.hold(result, size)


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a filter that checks the memory that it can need before it runs."""

    # While it compiles, Jinja does not run a filter that takes the context.
    @pass_context
    def bounded(context: Context, /, *values: Any, **named: Any) -> Any:
        if name in sizes.FREE_FILTERS:
            return context.call(function, *values, **named)
        listed = [_materialize(value) for value in values]
        operation = partial(context.call, function, *listed, **named)
        if name in sizes.SELECTING_FILTERS:
            return _run_bounded(selection_size(listed[0]), operation, selection_size)
        return _run_bounded(sizes.filter_size(name, listed, named), operation)

    return bounded


def _numeric_test(function: Any) -> Callable[..., bool]:
    """Return a test such as `odd` that refuses text, which its use of % would format."""

    def test(value: Any, *others: Any, **named: Any) -> bool:
        if isinstance(value, str | bytes):
            raise SecurityError("it tests a text as a number")
        return bool(function(value, *others, **named))

    return test


@pass_context
def _as_text(_: Context, value: Any) -> str:
    if type(value) is str:
        return value
    return str(_run_bounded(written_size(value), lambda: str(value)))


def _concatenate(pieces: Iterable[str]) -> str:
    held = _MEMORY.get()
    kept = []
    size = 0
    for piece in pieces:
        size += len(piece)
        held.require(size)
        kept.append(piece)
    return str(held.hold("".join(kept), size))


@pass_context
def _tilde(context: Context, *values: Any) -> str:
    """Do the work of the ~ operator, which joins values as text."""
    return _concatenate(_as_text(context, value) for value in values)


@pass_context
def _count_value(_: Context, value: Any) -> Any:
    return _MEMORY.get().hold(value, size_of(value))


@pass_context
def _count_slice(_: Context, value: Any) -> Any:
    size = len(value) if type(value) is str else selection_size(value)
    return _MEMORY.get().hold(value, size)


def _through_filter(node: nodes.Expr, name: str, *others: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(others), [], None, None, lineno=node.lineno)


def _builds_collection(node: nodes.Expr) -> bool:
    """Return whether a node is a literal collection, or reads a macro's extra arguments."""
    is_assigned_to = getattr(node, "ctx", "load") != "load"
    if is_assigned_to:
        return False
    if isinstance(node, nodes.Name):
        return node.name in ("varargs", "kwargs")
    return isinstance(node, nodes.List | nodes.Tuple | nodes.Dict)


class _Rewriter(NodeTransformer):
    """This sends an expression through a filter if Jinja would let it allocate unchecked."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.EvalContextModifier):
            raise SecurityError("it uses autoescape")
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test) and node.dyn_args:
            node.dyn_args = _through_filter(node.dyn_args, "list")
        if isinstance(node, nodes.Concat):
            return _through_filter(node.nodes[0], "_tilde", *node.nodes[1:])
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _through_filter(node, "_count_slice")
        if isinstance(node, nodes.Expr) and _builds_collection(node):
            return _through_filter(node, "_count_value")
        return node


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "**", "%"})
    concat = staticmethod(_concatenate)

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, finalize=_as_text, **options)
        unbounded = {**self.filters, **filters}
        del unbounded["pprint"]  # Its indentation has no bound that is cheap to find.
        self.filters = {name: _bounded_filter(name, unbounded[name]) for name in unbounded}
        self.filters |= {
            "_tilde": _tilde,
            "_count_value": _count_value,
            "_count_slice": _count_slice,
        }
        for name in ("odd", "even", "divisibleby"):
            self.tests[name] = _numeric_test(self.tests[name])
        del self.globals["lipsum"]
        self.globals["namespace"] = _Namespace

    def load(self, source: str) -> tuple[Template, set[str]]:
        """Return the template, and the names that it uses."""
        tokens_past_limit = itertools.islice(self.lex(source), limits.TEMPLATE_TOKENS, None)
        if any(tokens_past_limit):
            raise SecurityError(f"it has more than {limits.TEMPLATE_TOKENS:,} words and signs")
        tree = _Rewriter().visit(self.parse(source))
        tree.set_environment(self)
        names = {node.name for node in tree.find_all(nodes.Name)}
        return self.from_string(tree), names

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        adds_texts = operator == "+" and type(left) is type(right) is str
        if adds_texts and len(left) + len(right) <= MAX_UNCOUNTED_SIZE:
            return left + right  # This is most of what a template does, so it is kept quick.
        if operator == "+" and type(left) is type(right) is list:
            return _MEMORY.get().add_lists(left, right)
        size = sizes.operator_size(operator, left, right)
        return _run_bounded(size, lambda: self.binop_table[operator](left, right))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        format_method = super().wrap_str_format(value)
        if format_method is None:
            return None

        def bounded(*values: Any, **named: Any) -> Any:
            size = sizes.brace_format_size(value.__self__, values, named)
            return _run_bounded(size, lambda: format_method(*values, **named))

        return bounded

    def call(self, context: Context, function: Any, /, *values: Any, **named: Any) -> Any:
        call = super().call
        owner = getattr(function, "__self__", None)
        name = getattr(function, "__name__", "")
        if isinstance(function, Macro | LoopContext) or name in sizes.FREE_METHODS:
            return call(context, function, *values, **named)
        keywords = {key: value for key, value in named.items() if key not in _JINJA_ARGUMENTS}
        listed = [_materialize(value) for value in values]
        if owner is None or isinstance(owner, LoopContext):
            size = size_of(listed) + size_of(keywords)
        else:
            size = sizes.method_size(name, [owner, *listed], keywords)
        return _run_bounded(size, lambda: call(context, function, *listed, **named))


def render(template: Template, variables: Mapping[str, Any]) -> str:
    """Render a template within the limits on time and memory.

    Only the render's own processor time counts, so that a busy machine refuses no conversation.
    """
    cpu_deadline = time.thread_time() + limits.TEMPLATE_SECONDS
    # The wall clock is quicker to read, and never runs slower, so it is consulted first.
    wall_deadline = time.monotonic() + limits.TEMPLATE_SECONDS

    # Jinja has no limit on time, and loops can be nested, so Python calls this on every line.
    def check_time(frame: FrameType, *_: object) -> Any:
        if time.monotonic() > wall_deadline and time.thread_time() > cpu_deadline:
            raise TimeoutError(f"it takes over {limits.TEMPLATE_SECONDS:g} s")
        return None if frame.f_code.co_filename in _UNTRACED_FILES else check_time

    previous_tracer = sys.gettrace()
    token = _MEMORY.set(RenderMemory())
    sys.settrace(check_time)
    try:
        return template.render(variables)
    finally:
        sys.settrace(previous_tracer)
        _MEMORY.reset(token)
