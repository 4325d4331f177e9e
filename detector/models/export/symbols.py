"""Lets a graph be written as NumPy code is: each operation on a `Symbol` adds a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from detector.models.network.graph import TYPES, Graph, declare


class Builder:
    """Nodes go to `graph`, which inside a loop is that loop's body."""

    def __init__(self) -> None:
        self.graph, self._bodies = Graph(), count()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> "Symbol":
        """Add a node. A float becomes a constant of float32, and an int one of int64."""
        return Symbol(self, self.graph.add(operator, *map(_as_input, inputs), **attributes))

    def named(self, name: str, value: "Symbol") -> None:
        self.graph.message.node.add(op_type="Identity", input=[value.name], output=[name])

    def loop(
        self,
        condition: "Symbol",
        state: Sequence[tuple[Any, str]],
        body: Callable[..., Sequence[Any]],
    ) -> list["Symbol"]:
        """Repeat `body` while `condition` holds, and return the last state.

        `state` has each first value, with its type. `body` takes those values, and returns the next
        condition and then the next values.
        """
        outer, prefix = self.graph, f"loop{next(self._bodies)}_"
        self.graph, types = Graph(prefix), ["int64", "bool", *(dtype for _, dtype in state)]
        names = [f"{prefix}in{n}" for n in range(len(types))]
        for n, (name, dtype) in enumerate(zip(names, types, strict=True)):
            declare(self.graph.message.input, name, dtype, () if n < 2 else None)
        results = body(*(Symbol(self, name) for name in names[2:]))
        for result, dtype in zip(results, types[1:], strict=True):
            declare(self.graph.message.output, self("Identity", result).name, dtype)
        inner, self.graph = self.graph, outer
        self("Loop", "", condition, *(first for first, _ in state), body=inner)
        outer.message.node[-1].output[:] = last = [f"{prefix}out{n}" for n in range(len(state))]
        return [Symbol(self, name) for name in last]


def _as_input(value: Any) -> Any:
    if isinstance(value, Symbol | str):
        return value.name if isinstance(value, Symbol) else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _operator(name: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda self, other: self.add(name, self, other)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor in a graph. It must stand left of a number, and have that number's type."""

    add: Builder
    name: str

    __add__, __sub__ = _operator("Add"), _operator("Sub")
    __mul__, __truediv__ = _operator("Mul"), _operator("Div")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __invert__(self) -> "Symbol":
        return self.add("Not", self)

    def astype(self, dtype: str) -> "Symbol":
        return self.add("Cast", self, to=TYPES[dtype])

    def clip(self, low: Any, high: Any = None) -> "Symbol":
        raised = self.add("Max", self, low)
        return raised if high is None else self.add("Min", raised, high)

    def take(self, indices: Any, axis: int = 0) -> "Symbol":
        return self.add("Gather", self, indices, axis=axis)

    def expanded(self, axis: int) -> "Symbol":
        return self.add("Unsqueeze", self, [axis])

    def nonzero(self) -> "Symbol":
        """Return the rows at which a vector is true."""
        return self.add("NonZero", self).take(0)

    def length(self, axis: int = 0) -> "Symbol":
        return self.add("Shape", self).take(axis)
