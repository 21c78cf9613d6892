"""Convolution and its relatives."""

from math import prod

import numpy as np

from protolint.layers import addons, segmentation
from protolint.layers import convolution as specs

from ..builder import Operand, Tensor
from .base import Site, form


@form(
    specs.Convolution,
    specs.Deconvolution,
    addons.DepthwiseConvolution,
    segmentation.HoleConvolution,
)
def convolution(spec: specs.Convolution, site: Site) -> list[Tensor]:
    weights = site.weights()
    return [_slide(spec, site, index, spec.group, *weights) for index in range(len(site.bottoms))]


@form(addons.ConvolutionDepthwise)
def depthwise(spec: addons.ConvolutionDepthwise, site: Site) -> Tensor:
    return _slide(spec, site, 0, len(site.params[0]), *site.weights())


@form(specs.Im2col)
def im2col(spec: specs.Im2col, site: Site) -> Tensor:
    """Each filter picks one place in the window."""
    window = spec.geometry(site.shape)
    channels = site.fixed(site.shape[window.axis])
    filters = np.tile(np.eye(prod(window.kernel)), (channels, 1)).reshape(-1, 1, *window.kernel)
    return _slide(spec, site, 0, channels, filters)


def _slide(spec: specs.Unfolding, site: Site, index: int, group: int, *weights: Operand) -> Tensor:
    x, shape = site.bottoms[index], site.shapes[index]
    window = spec.geometry(shape)
    if not window.kernel:
        raise site.refusal("without a spatial axis")
    ends = list(window.pad)
    for i, size in enumerate(shape[window.axis + 1 :]):
        if size and not spec.upsamples:  # Caffe lets a lone window hang over the end.
            ends[i] = max(ends[i], window.extent(i) - size - window.pad[i])
    if window.axis != 1:
        x = x.reshape(-1, *site.sizes(window.axis, bottom=index))
    y = x.op(
        "ConvTranspose" if spec.upsamples else "Conv",
        *weights,
        kernel_shape=window.kernel,
        strides=window.stride,
        pads=[*window.pad, *ends],
        dilations=window.dilation,
        group=group,
    )
    if window.axis != 1:
        y = y.reshape(*site.sizes(0, window.axis, index), y.op("Shape").slice(0, 1))
    return y
