"""Jinja's sandbox, with a limit on time, and one on memory that is met before each operation."""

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
from gpux_tui.inputs.templates import memory as sizes
from gpux_tui.inputs.templates.memory import Memory, selection_size, size_of, written_size

_MEMORY: ContextVar[Memory] = ContextVar("template_memory")
_UNTRACED = (__file__, sizes.__file__)
_JINJAS_OWN = ("_loop_vars", "_block_vars")  # arguments that it adds to every call


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """It can change after it was measured, so its text must not depend on what it holds."""
        return "<Namespace>"


def _listed(value: Any) -> Any:
    """An iterator has no size until it is read."""
    return list(value) if isinstance(value, Iterator) else value


def _run(size: int, operation: Callable[[], Any], measure: Callable[[Any], int] = size_of) -> Any:
    """Do an operation that may need this size, and count its result."""
    memory = _MEMORY.get()
    memory.require(size)
    result = operation()
    if isinstance(result, str | int | float | Collection):
        return memory.hold(result, measure(result))
    if isinstance(result, Iterator) and not isinstance(result, LoopContext):
        items = list(result)
        return iter(memory.hold(items, measure(items)))
    return memory.hold(result, size)


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja does not run a filter that takes the context while it compiles."""

    @pass_context
    def bounded(context: Context, /, *values: Any, **named: Any) -> Any:
        if name in sizes.FREE_FILTERS:
            return context.call(function, *values, **named)
        listed = [_listed(value) for value in values]
        operation = partial(context.call, function, *listed, **named)
        if name in sizes.SELECTIONS:
            return _run(selection_size(listed[0]), operation, selection_size)
        return _run(sizes.call_size(sizes.FILTERS.get(name), listed, named), operation)

    return bounded


def _numeric_test(function: Any) -> Callable[..., bool]:
    """These use %, which would format a string."""

    def test(value: Any, *others: Any, **named: Any) -> bool:
        if isinstance(value, str | bytes):
            raise SecurityError("it tests a text as a number")
        return bool(function(value, *others, **named))

    return test


@pass_context
def _as_text(_: Context, value: Any) -> str:
    if type(value) is str:
        return value
    return str(_run(written_size(value), lambda: str(value)))


def _concatenate(pieces: Iterable[str]) -> str:
    memory = _MEMORY.get()
    kept = []
    size = 0
    for piece in pieces:
        size += len(piece)
        memory.require(size)
        kept.append(piece)
    return str(memory.hold("".join(kept), size))


@pass_context
def _tilde(context: Context, *values: Any) -> str:
    return _concatenate(_as_text(context, value) for value in values)


@pass_context
def _counted(_: Context, value: Any) -> Any:
    return _MEMORY.get().hold(value, size_of(value))


@pass_context
def _sliced(_: Context, value: Any) -> Any:
    return _MEMORY.get().hold(value, len(value) if type(value) is str else selection_size(value))


def _filtered(node: nodes.Expr, name: str, *others: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(others), [], None, None, lineno=node.lineno)


class _Rewriter(NodeTransformer):
    """It sends through a filter whatever Jinja would compile to plain Python that allocates."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.EvalContextModifier):
            raise SecurityError("it uses autoescape")
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test) and node.dyn_args:
            node.dyn_args = _filtered(node.dyn_args, "list")
        if isinstance(node, nodes.Concat):
            return _filtered(node.nodes[0], "_tilde", *node.nodes[1:])
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _filtered(node, "_sliced")
        is_arguments = isinstance(node, nodes.Name) and node.name in ("varargs", "kwargs")
        is_literal = isinstance(node, nodes.List | nodes.Tuple | nodes.Dict)
        is_read = getattr(node, "ctx", "load") == "load"
        if isinstance(node, nodes.Expr) and is_read and (is_arguments or is_literal):
            return _filtered(node, "_counted")
        return node


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "**", "%"})
    concat = staticmethod(_concatenate)

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, finalize=_as_text, **options)
        own = {**self.filters, **filters}
        del own["pprint"]  # its indentation has no bound that is cheap to find
        self.filters = {name: _bounded_filter(name, function) for name, function in own.items()}
        self.filters |= {"_tilde": _tilde, "_counted": _counted, "_sliced": _sliced}
        for name in ("odd", "even", "divisibleby"):
            self.tests[name] = _numeric_test(self.tests[name])
        del self.globals["lipsum"]
        self.globals["namespace"] = _Namespace

    def load(self, source: str) -> tuple[Template, set[str]]:
        """Return the template, and the names that it uses."""
        if any(itertools.islice(self.lex(source), limits.TEMPLATE_TOKENS, None)):
            raise SecurityError(f"it has more than {limits.TEMPLATE_TOKENS:,} words and signs")
        tree = _Rewriter().visit(self.parse(source))
        tree.set_environment(self)
        names = {node.name for node in tree.find_all(nodes.Name)}
        return self.from_string(tree), names

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        is_text = operator == "+" and type(left) is type(right) is str
        if is_text and len(left) + len(right) <= sizes.SMALL:
            return left + right  # which is most of what a template does
        if operator == "+" and type(left) is type(right) is list:
            return _MEMORY.get().add_lists(left, right)
        size = sizes.operator_size(operator, left, right)
        return _run(size, lambda: self.binop_table[operator](left, right))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        formats = super().wrap_str_format(value)
        if formats is None:
            return None

        def bounded(*values: Any, **named: Any) -> Any:
            size = sizes.brace_formatted(value.__self__, values, named)
            return _run(size, lambda: formats(*values, **named))

        return bounded

    def call(self, context: Context, function: Any, /, *values: Any, **named: Any) -> Any:
        call = super().call
        owner = getattr(function, "__self__", None)
        name = getattr(function, "__name__", "")
        if isinstance(function, Macro | LoopContext) or name in sizes.FREE_METHODS:
            return call(context, function, *values, **named)
        given = {key: value for key, value in named.items() if key not in _JINJAS_OWN}
        listed = [_listed(value) for value in values]
        if owner is None or isinstance(owner, LoopContext):
            size = size_of(listed) + size_of(given)
        else:
            size = sizes.call_size(sizes.METHODS.get(name), [owner, *listed], given)
        return _run(size, lambda: call(context, function, *listed, **named))


def render(template: Template, variables: Mapping[str, Any]) -> str:
    """Only its own processor time counts, so that a busy machine refuses no conversation."""
    earliest = time.monotonic() + limits.TEMPLATE_SECONDS  # this clock is the quicker to read
    deadline = time.thread_time() + limits.TEMPLATE_SECONDS

    def watch(frame: FrameType, *_: object) -> Any:
        """The sandbox has no limit on time, and loops can be nested."""
        if time.monotonic() > earliest and time.thread_time() > deadline:
            raise TimeoutError(f"it takes over {limits.TEMPLATE_SECONDS:g} s")
        return None if frame.f_code.co_filename in _UNTRACED else watch

    tracer = sys.gettrace()
    token = _MEMORY.set(Memory())
    sys.settrace(watch)
    try:
        return template.render(variables)
    finally:
        sys.settrace(tracer)
        _MEMORY.reset(token)
