"""Building an ONNX graph from expressions."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from widemargin.runtime.compiler import Array

Shape = list[str | int]

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
ML = "ai.onnx.ml"
MOST_BYTES = 2**31 - 2**24  # A Protocol Buffers message holds 2 GiB.


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"an ONNX file cannot hold over 2 GiB, and this model needs {size / 2**30:.1f} GiB or more")


class Graph:
    """``graph.Add(a, b)`` appends that operator and returns the name of its result. Operands that are not names
    become constants: float64, or int64 for whole numbers.
    """

    def __init__(self, names: Iterator[str] | None = None) -> None:
        self.names = names or (f"widemargin/{number}" for number in count())
        self.nodes: list[NodeProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.size = 0

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def append(*operands: ArrayLike, **attributes: Any) -> str:
            inputs, result = [self.constant(operand) for operand in operands], next(self.names)
            self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
            return result

        return append

    def constant(self, value: ArrayLike) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype({"f": np.float64, "i": np.int64, "u": np.int64, "b": bool}.get(array.dtype.kind, object))
        self.size += array.nbytes
        check_size(self.size)
        self.constants.append(numpy_helper.from_array(array, next(self.names)))
        return str(self.constants[-1].name)

    def input(self, name: str, element: int, shape: Shape | None) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, value: str, element: int, shape: Shape | None) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element, shape))

    def fold(self, step: Callable[..., str], start: str, *sequences: str | Array) -> str:
        """A loop of ``state = step(body, state, *items)`` along the first axis of the sequences."""
        body = Graph(self.names)
        operands = [body.input(next(self.names), DOUBLE, None) for _ in range(1 + len(sequences))]
        body.output(next(self.names), step(body, *operands), DOUBLE, None)
        return self.Scan(start, *sequences, body=body.finished("step"), num_scan_inputs=len(sequences))

    def finished(self, name: str) -> GraphProto:
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants)
