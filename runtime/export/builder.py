"""ONNX nodes as plain objects, written as expressions: `(x * 2.0).op("Relu")`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OPSET = 13  # Old enough for any runtime in use, and the first whose Softmax takes any axis.
FLOAT, INT64, DOUBLE = 1, 7, 11  # The element types, as Cast takes them.
END = 2**31 - 1  # Past the end of any axis.


@dataclass(eq=False)
class Tensor:
    builder: "Builder"
    label: str  # The name that it would like; names are made unique at the end.
    value: NDArray[Any] | None = None  # Of a constant.

    def op(self, type: str, *others: "Operand", **attributes: Any) -> "Tensor":
        return self.builder.op(type, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self.op("Div", other)

    def reshape(self, *sizes: "Size") -> "Tensor":
        """A size of 0 copies that axis, and -1 takes what is left."""
        return self.op("Reshape", self.builder.vector(sizes))

    def transpose(self, *axes: int) -> "Tensor":
        return self.op("Transpose", perm=axes)

    def slice(self, axis: int, start: int, end: int = END) -> "Tensor":
        return self.op("Slice", [start], [end], [axis])

    def size(self, axis: int) -> "Tensor":
        """That of one axis, as a vector of one element."""
        return self.op("Shape").op("Gather", [axis])


Size = int | Tensor
# Python's and NumPy's integers become int64 constants, and their floats float32 ones.
Operand = Tensor | float | Sequence[float] | NDArray[Any] | None


class Node(NamedTuple):
    type: str
    label: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]


@dataclass
class Builder:
    nodes: list[Node] = field(default_factory=list)
    scope: str = ""  # The layer that is being written, after which its nodes are named.

    def op(self, type: str, *inputs: Operand, **attributes: Any) -> Tensor:
        return self.ops(type, 1, *inputs, **attributes)[0]

    def ops(self, type: str, count: int, *inputs: Operand, **attributes: Any) -> list[Tensor]:
        """A node with `count` outputs."""
        label = f"{self.scope}/{type}"
        tensors = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        outputs = [Tensor(self, f"{label}:{index}") for index in range(count)]
        self.nodes.append(Node(type, label, tensors, outputs, attributes))
        return outputs

    def constant(self, values: object, role: str = "constant") -> Tensor:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        return Tensor(self, f"{self.scope}/{role}", array)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        parts = [size if isinstance(size, Tensor) else [size] for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def count_to(self, size: Size) -> Tensor:
        """0, 1 ... size - 1"""
        if isinstance(size, Tensor):
            return self.op("Range", 0, size.op("Squeeze", [0]), 1)
        return self.constant(np.arange(size))

    def product(self, sizes: Sequence[Size]) -> Size:
        known = int(np.prod([size for size in sizes if isinstance(size, int)]))
        result: Size = known
        for size in sizes:
            if isinstance(size, Tensor):
                result = size if result == 1 else size * result
        return result
