"""A named blob as pycaffe shows it. Its arrays are made only when a user asks for them."""

from math import prod

from numpy.typing import ArrayLike

from protolint.errors import ProtolintError

from ..arrays import Arena, Array, Shape, drawing_on, empty, frozen
from ..kernels.copying import copy_into
from ..storage import Dimensions, Storage
from .values import Tensor, Value


class Mirror:
    """The user's copy of a blob's data or diff, kept in step with the tensor behind it."""

    def __init__(self, tensor: Tensor, default: float) -> None:
        self.tensor = tensor
        self.home: Arena | None = None  # Memory that tapes can read, which saves them a copy.
        self._default = default
        self._storage: Storage | None = None
        self._version = 0
        self._stale = False

    def lend(self, shape: Shape) -> Array:
        return self._current(shape).lend()

    def pull(self, shape: Shape, *, borrow: bool = False) -> None:
        """Before a pass: take up the user's edits.

        Whoever would `borrow` the user's array must not keep it. One that lies at `home` is lent
        even if unchanged, so that a tape always finds it in one place.
        """
        storage = self._storage
        if storage is None or self._stale or storage.array.shape != shape:
            return
        if (version := storage.version()) != self._version or (borrow and self.home):
            self._version = version
            array = storage.array
            if not borrow:
                copy_into(array := empty(shape), storage.array)
            self.tensor.parts = [frozen(array)]

    def push(self, tensor: Tensor, shape: Shape) -> None:
        """After a pass that wrote `tensor`: an array that the user holds follows at once."""
        self.tensor = tensor
        self._stale = True
        if self._storage is not None and self._storage.held:
            self._refresh(shape)

    def resize(self, old: Shape, new: Shape) -> None:
        """As in Caffe, the elements stay where they are unless the blob grows."""
        if prod(new) <= prod(old) and (self._storage is not None or self.tensor.present):
            self._current(old).shrink(new)
            self._version = -1
        else:
            self._storage = None
        self.tensor.parts = [None]

    def _current(self, shape: Shape) -> Storage:
        if self._storage is None or self._stale or self._storage.array.shape != shape:
            self._refresh(shape)
        assert self._storage is not None
        return self._storage

    def _refresh(self, shape: Shape) -> None:
        if self._storage is None or self._storage.array.shape != shape:
            with drawing_on(self.home):
                self._storage = Storage(empty(shape))
        if self.tensor.holds(shape):
            self.tensor.export(self._storage.array)
        else:
            self._storage.array.fill(self._default)
        self._version = self._storage.version()
        self._stale = False


class Blob(Dimensions):
    """One name, which in-place layers pass from value to value."""

    def __init__(self, values: list[Value], kept: bool) -> None:
        self.values = values
        self.kept = kept
        values[-1].shows_data |= kept
        values[0].shows_diff = kept
        self.data_mirror = Mirror(values[0].data, 0.0)
        self.diff_mirror = Mirror(values[-1].diff, values[-1].node.loss_weight)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.values[-1].shape

    @property
    def data(self) -> Array:
        return self._lend(self.data_mirror)

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = values

    @property
    def diff(self) -> Array:
        return self._lend(self.diff_mirror)

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self.diff[...] = values

    def pull(self) -> None:
        shape = self.shape
        self.data_mirror.pull(shape)
        self.diff_mirror.pull(shape)

    def reshape(self, *sizes: int) -> None:
        """The layers that follow adapt at the next pass, or at `Net.reshape`."""
        shape = tuple(map(int, sizes))
        if shape == self.shape:
            return
        if any(size < 0 for size in shape):
            raise ProtolintError(
                f"cannot reshape blob `{self._name}` to {shape}: a size is negative"
            )
        self.data_mirror.resize(self.shape, shape)
        for value in self.values:
            value.shape = shape

    @property
    def _name(self) -> str:
        return self.values[0].node.name

    def _lend(self, mirror: Mirror) -> Array:
        if not self.kept:
            raise ProtolintError(
                f"the memory of blob `{self._name}` is reused; to read it, add it to `keep`"
            )
        return mirror.lend(self.shape)
