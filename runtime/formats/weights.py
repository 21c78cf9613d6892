"""A net's parameters to and from `.caffemodel` files, binary or HDF5."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protolint.errors import ProtolintError
from protolint.files import replacing
from protolint.graph import model
from protolint.graph.weights import WeightMatch, match_weights
from protolint.layers.base import ParamSlot
from protolint.schema.binary import binary_class
from protolint.schema.message import Message
from protolint.schema.weights import read_weights
from protolint.source import encode
from protolint.wording import listed, quoted

from ..storage import Param
from . import hdf5 as hdf5_files
from .blob_files import Chunks, blob_chunks, copy_values, field, write_chunks

if TYPE_CHECKING:
    from ..layers.base import Layer
    from ..net import Net

FilePath = str | os.PathLike[str]


def load_weights(net: "Net", *paths: FilePath, must_match: bool = True) -> WeightMatch:
    """Copy stored layers into those of the same name; a later file wins. All or nothing."""
    layers, params = _describe(net)
    everything = []
    for path in paths:
        stored = read_weights(path)
        match = match_weights(layers, stored)
        for layer, problem in match.mismatches:
            raise ProtolintError(
                f"cannot load {path}: {layer.title} {problem}; "
                "to learn the layer anew, give it another name"
            )
        if must_match and not match.copies and (match.unused or params):
            raise ProtolintError(
                f"{path} matches no layer of the net: it has weights for "
                f"{some_names([layer.name for layer in match.unused])}, and the net needs them for "
                f"{some_names([layer.name for layer in match.unloaded])}"
            )
        everything += stored
    match = match_weights(layers, everything)
    for use, blob in match.copies:
        copy_values(blob, params[use].overwritten())
    return match


def save_weights(net: "Net", path: FilePath, *, hdf5: bool = False, diffs: bool = False) -> None:
    with replacing(path) as temporary:
        if hdf5:
            _save_hdf5(net, temporary, diffs)
        else:
            write_chunks(temporary, _net_chunks(net, diffs))


def some_names(names: list[str], most: int = 6) -> str:
    more = [f"{len(names) - most} more"] if len(names) > most else []
    return listed([*map(quoted, names[:most]), *more] or ["no layer"])


def _describe(net: "Net") -> tuple[list[model.Layer], dict[model.Param, Param]]:
    """The graph's layers with the parameters that they really have: data settles some shapes,
    and a Python layer makes its own blobs."""
    layers = []
    params: dict[model.Param, Param] = {}
    twins: dict[model.Param | None, model.Param] = {}
    for layer in net.layers:
        uses = []
        for param, use in zip(layer.params, _uses(layer), strict=False):
            twins[use] = twin = replace(use, shape=param.shape, owner=twins.get(use.owner))
            params[twin] = param
            uses.append(twin)
        layers.append(replace(layer.node, params=uses))
    return layers, params


def _uses(layer: "Layer") -> Iterator[model.Param]:
    yield from layer.node.params
    while True:
        yield model.Param(layer.node, ParamSlot("blob", None), None)


def _net_chunks(net: "Net", diffs: bool) -> Iterator[bytes | memoryview]:
    yield from field("NetParameter", "name", [encode(net.graph.net.name)])
    for layer in net.layers:
        definition = binary_class("LayerParameter")()
        _copy_fields(layer.node.message, definition)
        definition.ClearField("name")  # Which need not be UTF-8.
        definition.ClearField("blobs")
        chunks: Chunks = field("LayerParameter", "name", [encode(layer.node.name)])
        chunks.append(definition.SerializePartialToString())
        for param in layer.params:
            blob = blob_chunks(param.value, param.gradient if diffs else None)
            chunks += field("LayerParameter", "blobs", blob)
        yield from field("NetParameter", "layer", chunks)


def _copy_fields(message: Message, target: Any) -> None:
    """Leaves out what BVLC's schema cannot hold: a fork's fields and values."""
    for name, value in vars(message).items():
        with suppress(AttributeError, TypeError, ValueError):
            if isinstance(value, Message):
                getattr(target, name).SetInParent()
                _copy_fields(value, getattr(target, name))
            elif not message.descriptor.fields[name].repeated:
                setattr(target, name, value)
            elif message.descriptor.fields[name].message:
                for item in value:
                    _copy_fields(item, getattr(target, name).add())
            else:
                getattr(target, name).extend(value)


def _save_hdf5(net: "Net", path: Path, diffs: bool) -> None:
    with hdf5_files.writing(path) as file:
        file.create_group("data")
        for layer in net.layers:
            try:
                _store_layer(file, layer, diffs)
            except (ValueError, OSError):  # The name is empty, taken or not UTF-8.
                raise layer.error("needs a name of its own to be saved as HDF5") from None


def _store_layer(file: Any, layer: "Layer", diffs: bool) -> None:
    if not layer.params:
        return
    name = layer.node.name
    group = file["data"].require_group(name)
    for index, (param, use) in enumerate(zip(layer.params, _uses(layer), strict=False)):
        if use.owner is None:
            group.create_dataset(str(index), data=param.value)
        if diffs:
            file.create_dataset(f"diff/{name}/{index}", data=param.gradient)
