"""Writing a model as an ONNX file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from protolint import __version__
from protolint.extras import require
from protolint.graph.model import Blob
from protolint.report.text import printable

from .builder import FLOAT, INT64, OPSET, Tensor
from .model import Model, Names

Dims = tuple[int | str, ...]  # An open size has a name.

EMBEDDED_BYTES = 2**31 - 2**26  # Protobuf's limit on a file, less room for the nodes.
_SMALL_BYTES = 1024  # Runtimes want to find shapes and the like in the model itself.
_ALIGNMENT = 2**16  # So that any system can map the weights.
_IR_VERSION = 7  # The one that came with OPSET.


def onnx() -> Any:
    return require("onnx", "exporting")


def write_model(model: Model, dims: dict[Blob, Dims], path: Path) -> list[Path]:
    """Returns the files: the weights, if they are too large to embed, and then the model."""
    helper, names, node_names = onnx().helper, model.names, Names()
    nodes = [
        helper.make_node(
            node.type,
            [names[tensor] if tensor else "" for tensor in node.inputs],
            [names[tensor] for tensor in node.outputs],
            node_names.take(node.label),
            **node.attributes,
        )
        for node in model.nodes
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(model.name(blob), FLOAT, dims[blob]) for blob in blobs]
        for blobs in (model.inputs, model.outputs)
    )
    proto = helper.make_model(
        helper.make_graph(nodes, printable(model.graph.net.name) or "net", inputs, outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="protolint",
        producer_version=__version__,
    )
    constants = {tensor: tensor.value for tensor in names if tensor.value is not None}
    is_large = sum(value.nbytes for value in constants.values()) > EMBEDDED_BYTES
    beside = path.with_name(f"{path.name}.data")
    with ExitStack() as stack:
        external = stack.enter_context(beside.open("wb")) if is_large else None
        for tensor in constants:
            _store(proto.graph.initializer.add(name=names[tensor]), tensor, external)
    path.write_bytes(proto.SerializeToString())
    return [beside, path] if is_large else [path]


def _store(proto: Any, tensor: Tensor, external: BinaryIO | None) -> None:
    assert tensor.value is not None
    proto.data_type = FLOAT if tensor.value.dtype.kind == "f" else INT64
    proto.dims.extend(tensor.value.shape)
    values = np.ascontiguousarray(tensor.value, tensor.value.dtype.newbyteorder("<"))
    if external is None or values.nbytes <= _SMALL_BYTES:
        proto.raw_data = values.tobytes()
        return
    offset = external.seek(-external.tell() % _ALIGNMENT, 1)
    external.write(values.data)
    proto.data_location = proto.EXTERNAL
    place = {"location": Path(external.name).name, "offset": offset, "length": values.nbytes}
    for key, value in place.items():
        proto.external_data.add(key=key, value=str(value))
