"""What convolution and pooling have in common: a window that slides over the spatial axes."""

from typing import NamedTuple

from protolint.layers.base import LayerError, Spec
from protolint.layers.dims import Dim, Shape, axis_name, show_dim


class Geometry(NamedTuple):
    """A window on one bottom, with a value for each spatial axis."""

    axis: int  # The channel axis. Every later axis is spatial.
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...]

    def extent(self, index: int) -> int:
        """How many inputs the dilated kernel spans on a spatial axis."""
        return self.dilation[index] * (self.kernel[index] - 1) + 1

    def show_extent(self, index: int) -> str:
        kernel, dilation = self.kernel[index], self.dilation[index]
        return str(kernel) if dilation == 1 else f"({dilation}*({kernel} - 1) + 1)"

    def show_pad(self, index: int, sign: str) -> str:
        return f" {sign} 2*{self.pad[index]}" if self.pad[index] else ""


class Sliding(Spec):
    """A layer whose output size on each spatial axis follows from a window."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    upsamples = False

    def geometry(self, bottom: Shape) -> Geometry:
        raise NotImplementedError

    def output_size(self, size: int, window: Geometry, index: int) -> int:
        """The size of a spatial axis of the top, given the bottom's."""
        raise NotImplementedError

    def formula(self, size: Dim, window: Geometry, index: int) -> str:
        """`output_size` written out."""
        raise NotImplementedError

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        window = self.geometry(bottoms[0])
        first = window.axis + 1
        sizes = enumerate(bottoms[0][first:])
        return {first + index: self.formula(size, window, index) for index, size in sizes}

    def spatial_sizes(self, bottom: Shape, window: Geometry) -> list[Dim]:
        sizes: list[Dim] = []
        for index, size in enumerate(bottom[window.axis + 1 :]):
            if size is not None:
                size = self.output_size(size, window, index)
                if size < 1:
                    raise self._nothing_left(bottom, window, index, size)
            sizes.append(size)
        return sizes

    def _nothing_left(self, bottom: Shape, window: Geometry, index: int, size: int) -> LayerError:
        axis = window.axis + 1 + index
        kernel = "the kernel with its `dilation`" if window.dilation[index] > 1 else "the kernel"
        cause = "the pad removes all of" if self.upsamples else f"{kernel} is larger than"
        return self.error(
            "empty-blob",
            f"{cause} {self.describe(0, bottom)}: the {axis_name(axis, len(bottom))} of "
            f"`{self.layer.top[0]}` would be {self.formula(bottom[axis], window, index)} = {size}",
            "pad" if self.upsamples else "kernel_size",
            bottoms=[0],
            axis=axis,
            help="use a smaller pad" if self.upsamples else "use a smaller kernel or a larger pad",
        )


def downsampling_formula(size: Dim, window: Geometry, index: int, rounding: str) -> str:
    travel = f"{show_dim(size)}{window.show_pad(index, '+')} - {window.show_extent(index)}"
    stride = window.stride[index]
    return f"{travel} + 1" if stride == 1 else f"{rounding}(({travel}) / {stride}) + 1"
