"""A template sandbox with step and size limits. jinja2's own blocks access to Python, but not loops."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from jinja2 import TemplateError, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from composer.spec import limits

_COUNTED_NODES = (
    nodes.Name,
    nodes.Concat,
    nodes.List,
    nodes.Tuple,
    nodes.Dict,
    nodes.BinExpr,
    nodes.Call,
    nodes.Filter,
)


class TemplateLimitError(TemplateError):
    pass


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """Hide the contents, which `_size_of` cannot measure."""
        return "<Namespace>"


@dataclass
class _Usage:
    steps: int = 0
    characters: int = 0


_usage: ContextVar[_Usage] = ContextVar("usage")


def compile_limited(
    text: str, filters: Mapping[str, Callable[..., Any]], options: Mapping[str, Any]
) -> Callable[[dict[str, object]], str]:
    if len(text) > limits.MAX_TEMPLATE_LENGTH:
        raise TemplateLimitError(f"it is over the limit of {limits.MAX_TEMPLATE_LENGTH:,} characters")
    sandbox = LimitedSandbox(**options)
    sandbox.filters = {
        name: _limit_filter(name, function) for name, function in {**sandbox.filters, **filters}.items()
    }
    sandbox.filters |= {"_count_value": _count_value, "_count_iterations": _count_iterations}
    del sandbox.globals["lipsum"]  # it is random, and recipes must be deterministic
    sandbox.globals["namespace"] = _Namespace
    template = sandbox.from_string(_Instrumenter().visit(sandbox.parse(text)).set_environment(sandbox))

    def render(values: dict[str, object]) -> str:
        _usage.set(_Usage())
        return template.render(values)

    return render


class LimitedSandbox(ImmutableSandboxedEnvironment):
    """A sandbox that counts every value built, and rejects in advance a step that would build a huge one."""

    intercepted_binops = frozenset(("*", "**", "%"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _check_call_size("format", left, right if isinstance(right, tuple) else (right,))
        elif operator == "**" and isinstance(right, int):
            _check_size(_size_of(left) * right)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            _check_size(_max_output(left) * _max_output(right))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        all_arguments = (*arguments, *(value for name, value in options.items() if not name.startswith("_")))
        _check_call_size(getattr(method, "__name__", ""), getattr(method, "__self__", None), all_arguments)
        return super().call(context, function, *arguments, **options)


class _Instrumenter(NodeTransformer):
    """A rewrite that sends loops, output and potentially large values through a counting filter."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> nodes.Node:
        if isinstance(node, nodes.CallBlock):  # its call node must stay a plain call
            node.body = [self.visit(child) for child in node.body]
            super().generic_visit(node.call)
            return node
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _wrap_in_filter("_count_iterations", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [_wrap_in_filter("_count_value", child) for child in node.nodes]
        elif isinstance(node, _COUNTED_NODES) and getattr(node, "ctx", "load") == "load":
            return _wrap_in_filter("_count_value", node)
        return node


def _wrap_in_filter(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


@pass_context  # this stops jinja2 from evaluating the filter at compile time
def _count_value(_: Context, value: Any) -> Any:
    _count_step(_size_of(value))
    return value


@pass_context
def _count_iterations(_: Context, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _count_step(0)
        yield item


def _limit_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        subject, *rest = arguments[skipped:]
        _check_call_size(name, subject, (*rest, *options.values()))
        return function(*arguments, **options)

    return guarded


def _check_call_size(name: str, subject: object, arguments: Iterable[object]) -> None:
    _count_step(0)
    largest = max(map(_max_output, arguments), default=0)
    _check_size(largest)
    # Any character may expand to the largest argument, as in `replace`. Few do, so assume 1 in 100.
    _check_size(_size_of(subject) * largest // 100)
    if name in ("format", "format_map") and isinstance(subject, str):
        fields = re.findall(r"%[^a-zA-Z%]*|\{[^{}]*", subject)
        _check_size(sum(int(width[:18]) for width in re.findall(r"[0-9]+", " ".join(fields))))


def _max_output(value: object) -> int:
    """Return how much output an argument can cause: a number may be a width or a count."""
    return abs(value) if isinstance(value, int) else _size_of(value)


def _size_of(value: object) -> int:
    if isinstance(value, (str, bytes, range)):
        return len(value)
    if isinstance(value, int):
        return value.bit_length()
    if isinstance(value, dict):
        value = value.items()
    if isinstance(value, (list, tuple, MappingView)) and isinstance(value, Iterable):
        return 1 + sum(_size_of(item) + 1 for item in value)
    return 1


def _count_step(characters: int) -> None:
    usage = _usage.get()
    usage.steps += 1
    usage.characters += characters
    if usage.steps > limits.MAX_TEMPLATE_STEPS:
        raise TemplateLimitError(f"it runs past the limit of {limits.MAX_TEMPLATE_STEPS:,} steps")
    _check_size(usage.characters)


def _check_size(characters: int) -> None:
    if characters > limits.MAX_TEMPLATE_OUTPUT:
        raise TemplateLimitError(f"its output is over the limit of {limits.MAX_TEMPLATE_OUTPUT:,} characters")
