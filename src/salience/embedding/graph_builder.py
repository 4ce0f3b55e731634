"""Building an ONNX graph from a checkpoint's tensors, with the large matrices in int8."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's fused operators."""

_OPSET_VERSIONS = {"": 20, CONTRIB: 1}
_IR_VERSION = 10
# On x86 processors without VNNI, the sum of two uint8 * int8 products saturates at 16 bits.
_MAX_MATRIX_VALUE = 63
_MAX_TABLE_VALUE = 127


class GraphBuilder:
    """Accumulates a graph over one sequence. Methods take and return the names of values.

    `get_tensor` returns the checkpoint's tensor of a given name, or None if there is none.
    """

    def __init__(self, get_tensor: Callable[[str], Any]) -> None:
        self.get_tensor = get_tensor
        self._graph = helper.make_graph([], "model", [], [])
        self._names = map("v{}".format, count())

    def add_input(self, name: str) -> str:
        """Declare the input `name`, which has an integer for each token."""
        self._graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
        )
        return name

    def add_output(self, name: str, value: str) -> None:
        """Expose `value` as the output `name`."""
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def add_constant(self, array: Any) -> str:
        """Add `array` as an initializer. None gives the empty name of an omitted input."""
        if array is None:
            return ""
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply `operator` to `inputs`, which are names or constants."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = next(self._names)
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_split(self, value: str, part_count: int) -> list[str]:
        """Split the last axis of `value` into `part_count` equal parts."""
        outputs = [next(self._names) for _ in range(part_count)]
        self._graph.node.append(
            helper.make_node("Split", [value], outputs, axis=-1, num_outputs=part_count)
        )
        return outputs

    def add_positions(self, token_ids: str) -> str:
        """Return the vector 0, 1, 2, ... with an element for each of `token_ids`."""
        return self.add_node("Range", 0, self.add_node("Size", token_ids), 1)

    def add_lookup(self, indices: str, module: str) -> str:
        """Return the rows at `indices` of the embedding table `module`."""
        table, scales = _quantize_rows(self.get_weight(module), _MAX_TABLE_VALUE)
        rows = self.add_node("Cast", self.add_node("Gather", table, indices), to=TensorProto.FLOAT)
        return self.add_node("Mul", rows, self.add_node("Gather", scales[:, None], indices))

    def add_layer_norm(self, value: str, module: str, epsilon: float) -> str:
        """Apply the layer normalization `module` to `value`."""
        bias = self.get_tensor(f"{module}.bias")
        return self.add_node(
            "LayerNormalization", value, self.get_weight(module), bias, epsilon=epsilon
        )

    def add_linear(self, value: str, module: str, *, quantize: bool = True) -> str:
        """Apply the linear layer `module` to `value`, in int8 if `quantize` is true."""
        weight = self.get_weight(module)
        bias = self.get_tensor(f"{module}.bias")
        if not quantize:
            product = self.add_node("MatMul", value, weight.T)
            return product if bias is None else self.add_node("Add", product, bias)
        matrix, scales = _quantize_rows(weight, _MAX_MATRIX_VALUE)
        return self.add_node(
            "DynamicQuantizeMatMul", value, matrix.T, scales, None, bias, domain=CONTRIB
        )

    def add_token_scaled_linear(self, value: str, module: str) -> str:
        """Apply the bias-free layer `module` in int8, with each token of `value` scaled to ±1.

        A tensor is quantized with one scale, so one token's outliers would erase the others.
        """
        magnitudes = self.add_node("ReduceMax", self.add_node("Abs", value), [-1])
        magnitudes = self.add_node("Max", magnitudes, np.finfo(np.float32).tiny)
        product = self.add_linear(self.add_node("Div", value, magnitudes), module)
        return self.add_node("Mul", product, magnitudes)

    def add_first_token(self, value: str) -> str:
        """Return `value` as a sequence of only its first token."""
        return self.add_node("Gather", value, [0], axis=1)

    def get_weight(self, module: str) -> Any:
        """Return the weight tensor of `module`, or raise ValueError."""
        weight = self.get_tensor(f"{module}.weight")
        if weight is None:
            raise ValueError(f"the checkpoint has no tensor {module}.weight")
        return weight

    def save(self, path: Path) -> None:
        """Write the graph to `path`, and its initializers to a file `weights` beside it."""
        opsets = [helper.make_opsetid(*item) for item in _OPSET_VERSIONS.items()]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        onnx.save_model(model, path, save_as_external_data=True, location="weights")


def _quantize_rows(matrix: Any, max_value: int) -> tuple[Any, Any]:
    """Return `matrix` as integers within ±`max_value`, and the scale of each row."""
    magnitudes = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
    scales = np.maximum(magnitudes / max_value, np.finfo(np.float32).tiny)
    scaled = matrix / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales
