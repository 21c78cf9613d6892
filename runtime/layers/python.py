"""Layers that users write in Python, against pycaffe's `Layer`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from protolint.graph import model
from protolint.layers.base import ParamSlot

from ..process import install_as_caffe
from ..storage import Dimensions
from . import base
from .base import Array, Context, Diffs, Param, Shape


class LayerBlob(Dimensions):
    """A bottom or top as a Python layer sees it. It keeps its values unless it grows."""

    def __init__(self) -> None:
        self.shape = ()
        self._memory = np.zeros((2, 1), np.float32)

    def reshape(self, *shape: int) -> None:
        self.shape = tuple(map(int, shape))
        if prod(self.shape) > self._memory.shape[1]:
            self._memory = np.zeros((2, prod(self.shape)), np.float32)

    @property
    def data(self) -> Array:
        return self._memory[0, : self.count].reshape(self.shape)

    @data.setter
    def data(self, values: Array) -> None:
        self.data[...] = values

    @property
    def diff(self) -> Array:
        return self._memory[1, : self.count].reshape(self.shape)

    @diff.setter
    def diff(self, values: Array) -> None:
        self.diff[...] = values


class ParamList(list[Param]):
    def add_blob(self, *shape: int) -> None:
        self.append(Param(tuple(map(int, shape))))


class Layer:
    """The base class of a user's layer. `param_str`, `phase` and `blobs` are set before `setup`."""

    type = "Python"
    param_str: str
    phase: int
    blobs: ParamList

    def __init__(self, param: object = None) -> None:
        """`param` is the layer's LayerParameter."""

    def setup(self, bottom: list[LayerBlob], top: list[LayerBlob]) -> None:
        """Called once. Add any parameters with `self.blobs.add_blob(*shape)`."""

    def reshape(self, bottom: list[LayerBlob], top: list[LayerBlob]) -> None:
        """Called before each forward pass, to give the tops their shapes."""

    def forward(self, bottom: list[LayerBlob], top: list[LayerBlob]) -> None:
        raise NotImplementedError(f"{self.__class__.__name__} has no forward method")

    def backward(
        self, top: list[LayerBlob], propagate_down: list[bool], bottom: list[LayerBlob]
    ) -> None:
        raise NotImplementedError(f"{self.__class__.__name__} has no backward method")


class Python(base.Layer):
    type = "Python"
    dynamic = True
    reads_bottoms = reads_tops = False  # The user's blobs hold copies.

    def setup(self) -> None:
        self.bottoms = [LayerBlob() for _ in self.node.bottoms]
        names = [blob.name for blob in self.node.bottoms]
        self.tops = [
            self.bottoms[i] if names[i : i + 1] == [top.name] else LayerBlob()
            for i, top in enumerate(self.node.tops)
        ]
        self.instance = self._user_class()(self.node.message)
        self.instance.param_str = self.node.message.python_param.param_str
        self.instance.param_str_ = self.instance.param_str  # As py-faster-rcnn's layers call it.
        self.instance.phase = ("TRAIN", "TEST").index(self.spec.phase)
        self.instance.blobs = ParamList()
        self._shape_bottoms(self.bottom_shapes)
        self.instance.setup(self.bottoms, self.tops)

    def __getattr__(self, name: str) -> Any:
        """In pycaffe `net.layers[i]` is the user's object, and scripts call their own methods."""
        if "instance" not in vars(self):
            raise AttributeError(name)
        return getattr(self.instance, name)

    def reshape(self) -> list[Shape]:
        self._shape_bottoms(self.bottom_shapes)
        self.instance.reshape(self.bottoms, self.tops)
        return [top.shape for top in self.tops]

    def make_params(self) -> list[Param]:
        params = list(self.instance.blobs)
        for param, block in zip(params, self.node.message.param, strict=False):
            param.lr_mult, param.decay_mult = block.lr_mult, block.decay_mult
        # The graph could not know of them, and weight files and the backward pass go by the graph.
        self.node.params = [
            model.Param(self.node, ParamSlot("blob", None), p.shape, p.lr_mult, p.decay_mult)
            for p in params
        ]
        return params

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        self._shape_bottoms([values.shape for values in bottoms])
        for blob, values in zip(self.bottoms, bottoms, strict=True):
            blob.data = values
        self.instance.reshape(self.bottoms, self.tops)
        self.instance.forward(self.bottoms, self.tops)
        return [top.data.copy() for top in self.tops]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        for blob, diff in zip(self.tops, diffs, strict=True):
            blob.diff = diff
        self.instance.backward(self.tops, list(self.node.propagate_down), self.bottoms)
        return [blob.diff.copy() for blob in self.bottoms]

    def _shape_bottoms(self, shapes: Sequence[Shape]) -> None:
        for blob, shape in zip(self.bottoms, shapes, strict=True):
            blob.reshape(*shape)

    def _user_class(self) -> Any:
        python = self.node.message.python_param
        found = vars(self._user_module(python.module)).get(python.layer)
        # Or a file could call anything that happens to be imported, such as `os.system`.
        if not (isinstance(found, type) and issubclass(found, Layer)):
            raise self.error(
                f"needs `{python.module}.{python.layer}` to be a subclass of caffe.Layer"
            )
        return found

    def _user_module(self, name: str) -> ModuleType:
        if self.settings.allow_python:
            install_as_caffe()
        if name in sys.modules:
            return sys.modules[name]
        if not self.settings.allow_python:
            raise self.error(
                f"would import and run the module `{name}`; "
                "if you trust it, pass --allow-python (in Python, allow_python=True)"
            )
        folders = (Path.cwd(), Path(self.node.span.source.path).absolute().parent)
        sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
        try:
            return import_module(name)
        except (ImportError, TypeError) as error:  # TypeError: the name is relative.
            message = f"cannot import `{name}` ({error}); is its folder on PYTHONPATH?"
            raise self.error(message) from error
