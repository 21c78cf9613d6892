"""The forks' layers that filter, resize, shuffle or rescale feature maps."""

import numpy as np

from protolint.layers import addons, segmentation

from ..arrays import constant_array, empty, oriented
from ..kernels.channels import affine, channel_sums
from ..kernels.copying import contiguous, zeros
from ..tape import do
from .base import Array, Context, Diffs, Layer, Layout
from .convolution import Convolution
from .indices import checked_indices


class ImageLayer(Layer):
    """Works on (H, W, N, C), even if its first bottom has fewer axes."""

    per_sample = True
    reads_bottoms = reads_tops = False

    def arrange(self) -> None:
        self.layout = Layout.SPATIAL if len(self.bottom_shapes[0]) == 4 else Layout.PLAIN

    def image(self, blob: Array) -> Array:
        if self.layout is Layout.SPATIAL and blob.ndim == 4:
            return blob
        padded = blob.reshape(blob.shape + (1,) * (4 - blob.ndim))
        return contiguous(oriented(padded, Layout.SPATIAL))

    def blob(self, image: Array) -> Array:
        """Undo `image`."""
        return image if self.layout is Layout.SPATIAL else oriented(image, Layout.SPATIAL)


class DepthwiseConvolution(Convolution):
    type = "DepthwiseConvolution"


class ConvolutionDepthwise(Convolution):
    type = "ConvolutionDepthwise"

    def groups(self) -> int:
        return self.bottom_shapes[0][1]


class Interp(ImageLayer):
    type = "Interp"
    spec: segmentation.Interp
    strided = True

    def arrange(self) -> None:
        super().arrange()
        sizes = zip((*self.bottom_shapes[0], 1, 1, 1, 1)[2:4], self.top_shapes[0][2:], strict=True)
        self._rows, self._columns = (self._blend(size, new_size) for size, new_size in sizes)

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._resize(bottoms[0], self._rows, self._columns)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._resize(diffs[0], self._rows.T, self._columns.T), None]

    def _blend(self, size: int, new_size: int) -> Array:
        """The share of each input in each output along one axis."""
        before, after = self.spec.crop
        positions = np.linspace(before, size - after - 1, new_size)
        shares: Array = np.maximum(1 - abs(positions[:, None] - np.arange(size)), 0)
        return shares.astype(np.float32)

    def _resize(self, blob: Array, rows: Array, columns: Array) -> Array:
        x = self.image(blob)
        wide = columns @ x.reshape(*x.shape[:2], -1)
        y = empty((len(rows), len(columns), *x.shape[2:]))
        np.matmul(rows, wide.reshape(len(x), -1), out=y.reshape(len(y), -1))
        return self.blob(y)


class Upsample(ImageLayer):
    """YOLO's repeats each value. SegNet's, with a second bottom, undoes a MAX pooling."""

    type = "Upsample"
    spec: addons.Upsample

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x, (height, width) = bottoms[0], self.top_shapes[0][2:]
        if len(bottoms) == 1:
            y = empty((len(x), self.spec.scale, x.shape[1], self.spec.scale, *x.shape[2:]))
            y[...] = x[:, None, :, None]
            return [y]
        places = checked_indices(self, bottoms[1], height * width, "position", "output pixels")
        planes = x[0, 0].size
        context.saved = (places.reshape(-1, planes) * planes + np.arange(planes)).ravel()
        y = zeros((height * width * planes,))
        y[context.saved] = x.ravel()
        return [y]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        if len(self.bottom_shapes) == 2:
            return [diffs[0].take(context.saved), None]
        (height, width), scale = self.bottom_shapes[0][2:], self.spec.scale
        return [diffs[0].reshape(height, scale, width, scale, -1).sum((1, 3))]


class ShuffleChannel(ImageLayer):
    type = "ShuffleChannel"
    spec: addons.ShuffleChannel
    repeats = True

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._interleave(bottoms[0], self.spec.group)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._interleave(diffs[0], self.top_shapes[0][1] // self.spec.group)]

    def _interleave(self, blob: Array, groups: int) -> Array:
        x = self.image(blob)
        order = constant_array(np.arange(x.shape[3]).reshape(groups, -1).T.ravel(), np.intp)
        return self.blob(do(np.take, x, order, 3, empty(x.shape), "clip"))


class Axpy(Layer):
    type = "Axpy"
    per_sample = True
    reads_tops = False

    def arrange(self) -> None:
        self.layout = Layout.SPATIAL if len(self.top_shapes[0]) == 4 else Layout.PLAIN

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        a, x, y = bottoms
        top = np.multiply(x, self._factors(a, x), out=empty(x.shape))
        top += y
        return [top]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        (a, x, _), diff = bottoms, diffs[0]
        positions = (0, 1) if x.ndim == 4 else tuple(range(2, x.ndim))
        return [(diff * x).sum(positions), diff * self._factors(a, x), diff]

    def _factors(self, a: Array, x: Array) -> Array:
        return a.reshape(x.shape[2:] if x.ndim == 4 else x.shape[:2] + (1,) * (x.ndim - 2))


class Reorg(Layer):
    """Darknet reads its input as if it had other sizes, and trained weights depend on that."""

    type = "Reorg"
    spec: addons.Reorg
    per_sample = True
    reads_bottoms = reads_tops = False

    def setup(self) -> None:
        if self.bottom_shapes[0][1] % self.spec.stride**2:
            raise self.error(f"needs a multiple of {self.spec.stride**2} channels, stride squared")

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        return [self._move(bottoms[0], self.spec.reverse)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        return [self._move(diffs[0], not self.spec.reverse)]

    def _move(self, x: Array, spread: bool) -> Array:
        stride, (height, width) = self.spec.stride, (*self.bottom_shapes[0], 1, 1)[2:4]
        if spread:
            return x.reshape(len(x), stride, stride, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
        return x.reshape(len(x), -1, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)


class BN(ImageLayer):
    """SegNet's has a scale and a shift. PSPNet's has the running mean and variance too."""

    type = "BN"
    spec: addons.BN
    reads_bottoms = True

    def arrange(self) -> None:
        super().arrange()
        spec = self.spec
        if isinstance(spec, segmentation.SegNetBN):
            self._measures = spec.normalizes
        else:
            self._measures = not spec.use_global_stats
        self.per_sample = not self._measures

    def forward(self, bottoms: list[Array], context: Context) -> list[Array]:
        x = self.image(bottoms[0])
        scale, shift, *stored = (param.value.ravel() for param in self.params)
        mean, variance = stored or (np.zeros_like(scale), np.ones_like(scale))
        if self._measures:
            mean = _channel_means(x)
            variance = _channel_means((x - mean) ** 2)
            for param, measured in zip(self.params[2:], (mean, variance), strict=False):
                param.assign(measured + self.spec.momentum * (param.value.ravel() - measured))
        gain = 1 / np.sqrt(variance + self.spec.eps)
        context.saved = mean, gain
        y = affine(x, scale * gain, shift - mean * scale * gain, out=empty(x.shape))
        return [self.blob(y), mean, variance][: len(self.top_shapes)]

    def backward(
        self, diffs: list[Array], bottoms: list[Array], tops: list[Array], context: Context
    ) -> Diffs:
        mean, gain = context.saved
        diff, normal = self.image(diffs[0]), (self.image(bottoms[0]) - mean) * gain
        along, level = _channel_means(diff * normal), _channel_means(diff)
        for param, gradient in zip(self.params, (along, level), strict=False):
            context.accumulate(param, gradient * (diff.size // len(mean)))
        if self._measures:
            diff = diff - level - normal * along
        return [self.blob(diff * (self.params[0].value.ravel() * gain))]


def _channel_means(image: Array) -> Array:
    means: Array = (channel_sums(image) * (image.shape[3] / image.size)).astype(np.float32)
    return means
