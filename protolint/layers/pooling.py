"""Pooling over a window, over the whole image, or over a pyramid of grids."""

from protolint.layers.base import InPlace, LayerError, Spec
from protolint.layers.dims import INT_MAX, Dim, Shape, count, show_dim, total
from protolint.layers.window import Geometry, Sliding, downsampling_formula
from protolint.schema.message import Message


def _window_count(size: int, window: Geometry, index: int, rounds_up: bool) -> int:
    travel, stride = size + 2 * window.pad[index] - window.kernel[index], window.stride[index]
    return (-(-travel // stride) if rounds_up else travel // stride) + 1


def _starts_outside(windows: int, size: int, window: Geometry, index: int) -> bool:
    """Whether the last window lies wholly in the padding. Caffe looks only if there is a pad."""
    return any(window.pad) and (windows - 1) * window.stride[index] >= size + window.pad[index]


def _pooled_size(size: int, window: Geometry, index: int, rounds_up: bool) -> int:
    windows = _window_count(size, window, index, rounds_up)
    return windows - _starts_outside(windows, size, window, index)


class Pooling(Sliding):
    """Takes the maximum, the average or a random sample of each window.

    Height and width become `(in + 2*pad - kernel) / stride + 1`, rounded up, unlike
    Convolution's. With a pad, a last window that would start in the padding is dropped.
    MAX pooling may have a second top, for the positions of the maxima.
    """

    type = "Pooling"
    blocks = ("pooling_param",)
    required = ("kernel_size",)
    tops = (1, 2)

    def resolve(self) -> None:
        pool = self.layer.pooling_param
        self.method: str = pool.pool
        self.is_global: bool = pool.global_pooling
        self.rounds_up: bool = pool.round_mode == "CEIL" and pool.ceil_mode
        self.kernel = self._kernel(pool)  # Empty if global: see `geometry`.
        self.stride = self._pair(pool, "stride", "stride", 1)
        self.pad = self._pair(pool, "pad", "pad", 0)
        if self.is_global:
            for field, values, neutral in (("stride", self.stride, 1), ("pad", self.pad, 0)):
                if values != (neutral, neutral):
                    raise self._not_with_global(field if field in pool else f"{field}_h")
        if len(self.layer.top) > 1 and self.method != "MAX":
            message = f"only MAX pooling can have a second top, and this is {self.method}"
            raise LayerError("wrong-blob-count", message, at=("top", 1))

    def _kernel(self, pool: Message) -> tuple[int, ...]:
        if self.is_global:
            for field in ("kernel_size", "kernel_h", "kernel_w"):
                if field in pool:
                    raise self._not_with_global(field)
            return ()
        if "kernel_size" in pool and not ("kernel_h" in pool and "kernel_w" in pool):
            return (self.positive("kernel_size"),) * 2  # Caffe ignores half a pair beside it.
        if "kernel_h" not in pool and "kernel_w" not in pool:
            raise self.missing("kernel_size")
        return self._pair(pool, "kernel_size", "kernel", 1)

    def _pair(self, pool: Message, field: str, stem: str, least: int) -> tuple[int, ...]:
        names = height, width = f"{stem}_h", f"{stem}_w"
        if height not in pool and width not in pool:
            names = field, field
        elif field in pool:
            raise self.conflict(height if height in pool else width, field)
        elif height not in pool or width not in pool:
            given, absent = names if height in pool else names[::-1]
            raise self.half_pair(given, absent, field)
        return tuple(self.positive(name) if least else getattr(pool, name) for name in names)

    def _not_with_global(self, field: str) -> LayerError:
        message = f"`global_pooling` covers the whole input, so `{field}` cannot be set"
        help = f"remove `{field}` or `global_pooling`"
        return self.error("conflicting-parameters", message, field, help=help)

    def _check_pad(self) -> None:
        if not any(self.pad):
            return
        field = "pad" if "pad" in self.layer.pooling_param else "pad_h"
        if self.method == "STOCHASTIC":
            raise self.error("conflicting-parameters", "STOCHASTIC pooling takes no pad", field)
        for pad, kernel in zip(self.pad, self.kernel, strict=True):
            if pad >= kernel:
                message = f"the pad, {pad}, must be smaller than the kernel, {kernel}"
                help = f"use a pad of at most {kernel - 1}"
                raise self.error("invalid-parameter", message, field, help=help)

    def geometry(self, bottom: Shape) -> Geometry:
        kernel = self.kernel or (bottom[2] or 1, bottom[3] or 1)
        return Geometry(1, kernel, self.stride, self.pad, (1, 1))

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self._check_pad()
        self.check_rank(bottoms, 0, 4, 4)
        bottom = bottoms[0]
        sizes = (1, 1) if self.is_global else self.spatial_sizes(bottom, self.geometry(bottom))
        return [(*bottom[:2], *sizes)] * len(self.layer.top)

    def output_size(self, size: int, window: Geometry, index: int) -> int:
        return _pooled_size(size, window, index, self.rounds_up)

    def formula(self, size: Dim, window: Geometry, index: int) -> str:
        if self.is_global:
            return "global"
        formula = downsampling_formula(size, window, index, "ceil" if self.rounds_up else "floor")
        if size is not None:
            windows = _window_count(size, window, index, self.rounds_up)
            if _starts_outside(windows, size, window, index):
                return f"{formula} - 1 (the last window is all padding)"
        return formula


class SPP(Spec):
    """Spatial pyramid pooling: pools over grids of 1x1, 2x2, 4x4 ... cells and joins the results.

    The top is (N, C * cells), whatever the size of the input. With `pyramid_height: 1` it is
    (N, C, 1, 1).
    """

    type = "SPP"
    blocks = ("spp_param",)
    required = ("pyramid_height",)

    def resolve(self) -> None:
        self.method: str = self.layer.spp_param.pool
        self.pyramid_height = self.positive("pyramid_height")
        if self.pyramid_height > 1:
            self.in_place = InPlace.ABORTS
        if self.pyramid_height > INT_MAX.bit_length() // 2 + 1:
            message = f"a pyramid of {self.pyramid_height} levels has more cells than a blob holds"
            raise self.error("blob-too-large", message, "pyramid_height")

    def levels(self, height: int, width: int) -> list[tuple[Geometry, tuple[int, int]]]:
        """Each level's pooling window, and the grid that it gives."""
        levels = []
        for level in range(self.pyramid_height):
            bins = 2**level
            kernel = (-(-height // bins), -(-width // bins))
            pad = ((kernel[0] * bins - height + 1) // 2, (kernel[1] * bins - width + 1) // 2)
            window = Geometry(1, kernel, kernel, pad, (1, 1))
            grid = _pooled_size(height, window, 0, True), _pooled_size(width, window, 1, True)
            levels.append((window, grid))
        return levels

    def assumed_rank(self, bottoms: list[Shape | None]) -> int:
        return 4

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 4, 4)
        batch, channels = bottoms[0][:2]
        if self.pyramid_height == 1:
            return [(batch, channels, 1, 1)]
        return [(batch, count((channels, total(self._cells(bottoms[0])))))]

    def _cells(self, bottom: Shape) -> list[Dim]:
        height, width = bottom[2:]
        if height is None or width is None:
            return [4**level for level in range(self.pyramid_height)]
        levels = self.levels(height, width)
        for level, (window, _) in enumerate(levels):
            too_small = window.pad[0] >= window.kernel[0] or window.pad[1] >= window.kernel[1]
            if too_small or (any(window.pad) and self.method == "STOCHASTIC"):
                fault = (
                    "is too small for"
                    if too_small
                    else "needs a pad, which STOCHASTIC forbids, for"
                )
                message = f"{self.describe(0, bottom)} {fault} a grid of {2**level}x{2**level}"
                help = f"use `pyramid_height: {level}`, or another input size"
                raise self.error("out-of-bounds", message, "pyramid_height", bottoms=[0], help=help)
        return [count(grid) for _, grid in levels]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        cells = " + ".join(map(show_dim, self._cells(bottoms[0])))
        return {1: f"{show_dim(bottoms[0][1])} * ({cells})"}
