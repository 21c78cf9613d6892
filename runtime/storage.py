"""Arrays that users may hold and edit, and the parameter blobs made of them."""

import weakref
from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from protolint.errors import ProtolintError

from .arrays import Array, Shape, aligned_zeros

Fill = Callable[[Array], None]


class Storage:
    """A C-contiguous array that knows whether a user could have edited it."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._version = 0
        self._loan: Callable[[], Array | None] = lambda: None
        self._earlier_loans: list[Callable[[], Array | None]] = []  # Of other shapes.
        self._on_loan = False

    def lend(self) -> Array:
        """The array for a user: the same object for as long as they hold it or a view of it."""
        loan = self._loan()
        if loan is None:
            # Through a memoryview, so that the user's own views keep the loan alive.
            loan = np.asarray(self.array.data)
            self._loan = weakref.ref(loan)
        self._on_loan = True
        return loan

    @property
    def held(self) -> bool:
        earlier = self._earlier_loans and any(loan() is not None for loan in self._earlier_loans)
        return self._loan() is not None or bool(earlier)

    def version(self) -> int:
        """A number that differs from the last one if the contents may have changed since."""
        if self._on_loan:
            self._version += 1
            self._on_loan = self.held
        return self._version

    def touch(self) -> None:
        self._version += 1

    def shrink(self, shape: Shape) -> None:
        """Go on with the first elements. An array that was lent before still reaches them."""
        loans = self._loan, *self._earlier_loans
        self._earlier_loans = [loan for loan in loans if loan() is not None]
        self._loan = lambda: None
        self.array = self.array.reshape(-1)[: prod(shape)].reshape(shape)

    def move(self, home: Array, *, keep: bool) -> None:
        """Go on in a flat array of zeros, unless a user holds the present one."""
        if not self.held:
            before, self.array = self.array, home.reshape(self.array.shape)
            if keep:
                self.array[...] = before


class Dimensions:
    """What pycaffe's blobs say about their shape."""

    shape: Shape

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def num(self) -> int:
        return self._legacy_size(0)

    @property
    def channels(self) -> int:
        return self._legacy_size(1)

    @property
    def height(self) -> int:
        return self._legacy_size(2)

    @property
    def width(self) -> int:
        return self._legacy_size(3)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ProtolintError(f"a blob of shape {self.shape} has over four axes: use `.shape`")
        return self.shape[axis] if axis < len(self.shape) else 1


class _Weights:
    """The values behind a parameter, filled on first use: loading a file then costs no draws."""

    def __init__(self, shape: Shape, fill: Fill | None) -> None:
        self._storage = Storage(aligned_zeros(shape))
        self._fill = fill

    @property
    def storage(self) -> Storage:
        if self._fill:
            self._fill(self._storage.array)
            self._fill = None
        return self._storage

    def move(self, home: Array) -> None:
        self._storage.move(home, keep=self._fill is None)

    def overwritten(self) -> Array:
        self._fill = None
        self._storage.touch()
        return self._storage.array


class _Gradient(Storage):
    cleared = True  # It counts as zero, whatever the array holds.
    deferred: Array | None = None  # Or else it counts as this, which is copied on demand.


class Param(Dimensions):
    """A parameter blob. Users take `data` and `diff`; the runtime, `value` and `gradient`."""

    def __init__(
        self,
        shape: Shape,
        fill: Fill | None = None,
        lr_mult: float = 1.0,
        decay_mult: float = 1.0,
    ) -> None:
        self.shape = shape
        self.lr_mult = lr_mult
        self.decay_mult = decay_mult
        self.learns = lr_mult != 0  # Whether its gradient is wanted.
        self._weights = _Weights(shape, fill)
        self._gradient = _Gradient(aligned_zeros(shape))
        self.binding = object()  # Replaced along with the arrays, so that tapes notice.

    @property
    def data(self) -> Array:
        return self._shaped(self._weights.storage.lend())

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = values

    @property
    def diff(self) -> Array:
        self.settle_gradient()
        return self._shaped(self._gradient.lend())

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self.diff[...] = values

    @property
    def value(self) -> Array:
        """For reading. After writing to it, call `touch`."""
        return self._shaped(self._weights.storage.array)

    @property
    def gradient(self) -> Array:
        self.settle_gradient()
        return self._shaped(self._gradient.array)

    def version(self) -> tuple[object, int]:
        """What is derived from the values holds for as long as this stays equal."""
        storage = self._weights.storage
        return storage, storage.version()

    def touch(self) -> None:
        self._weights.storage.touch()

    def assign(self, values: ArrayLike) -> None:
        """Copy in as many values as the blob has."""
        shaped = np.reshape(values, self.shape)
        self.overwritten()[...] = shaped

    def overwritten(self) -> Array:
        """The values, for a caller that replaces them all."""
        return self._shaped(self._weights.overwritten())

    def reshape(self, *shape: int) -> None:
        if prod(shape) != self.count:
            Param.__init__(self, shape, None, self.lr_mult, self.decay_mult)
        self.shape = shape

    def move(self, values: Array, gradient: Array) -> None:
        """Before the first pass: take up other memory, if that can be done."""
        self._weights.move(values)
        self._gradient.move(gradient, keep=not self.is_cleared)

    def arrays(self) -> list[Array]:
        """The memory of the values and the gradient."""
        return [self._weights.storage.array, self._gradient.array]

    def is_gradient(self, array: Array) -> bool:
        return np.may_share_memory(array, self._gradient.array)

    @property
    def is_cleared(self) -> bool:
        return self._gradient.cleared

    def clear_gradient(self) -> None:
        self._gradient.cleared, self._gradient.deferred = True, None
        if self._gradient.held:
            self.settle_gradient()

    def defer_gradient(self, values: Array) -> None:
        """Make the gradient equal to these values, which must stay as they are until it is used."""
        self._gradient.deferred = values
        if self._gradient.held:
            self.settle_gradient()

    def open_gradient(self) -> tuple[Array, bool]:
        """The gradient's array, and whether the caller must overwrite it rather than add to it."""
        gradient = self._gradient
        if gradient.deferred is not None:
            gradient.array[...], gradient.deferred = gradient.deferred, None
        cleared, gradient.cleared = gradient.cleared, False
        return self._shaped(gradient.array), cleared

    def settle_gradient(self) -> None:
        """Write out the zeros of a cleared gradient."""
        array, cleared = self.open_gradient()
        if cleared:
            array.fill(0)

    def add_gradient(self, addend: Array) -> None:
        if self.learns:
            gradient, cleared = self.open_gradient()
            gradient[...] = addend if cleared else gradient + addend

    def share(self, owner: "Param", *, gradient: bool) -> None:
        if gradient or self._weights is not owner._weights:
            self.binding = object()
        self._weights = owner._weights
        if gradient:
            self._gradient = owner._gradient

    def _shaped(self, array: Array) -> Array:
        """Sharers may see one array in different shapes."""
        return array if array.shape == self.shape else array.reshape(self.shape)
