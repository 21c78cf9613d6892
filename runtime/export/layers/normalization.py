"""Layers that rescale their input by statistics, measured or stored."""

from collections.abc import Sequence

import numpy as np

from protolint.layers import addons, segmentation, ssd
from protolint.layers import normalization as specs
from protolint.layers.window import Geometry

from ...arrays import Array
from ..builder import Tensor
from .base import Site, affine, form
from .pooling import average


@form(specs.LRN)
def lrn(spec: specs.LRN, site: Site) -> Tensor:
    x, size, beta = site.x, spec.local_size, float(spec.beta)
    if spec.across_channels and spec.alpha > 0 and beta > 0:  # All that onnxruntime's LRN takes.
        return x.op("LRN", size=size, alpha=float(spec.alpha), beta=beta, bias=float(spec.k))
    kernel = (size, 1) if spec.across_channels else (size, size)
    pads = [side // 2 for side in kernel]
    window = Geometry(1, kernel, (1, 1), tuple(pads), (1, 1))
    if spec.across_channels:
        energy = average((x * x).transpose(0, 2, 1, 3), window, pads).transpose(0, 2, 1, 3)
    else:
        energy = average(x * x, window, pads)
    return x * affine(energy, spec.alpha, spec.k).op("Pow", -beta)


@form(specs.BatchNorm, addons.ScaledBatchNorm)
def batch_norm(spec: specs.BatchNorm, site: Site) -> Tensor:
    mean, variance, weight, *learned = site.params
    factor = 1 / weight if weight.item() else 0
    learned = learned or [np.ones_like(mean), np.zeros_like(mean)]
    if spec.use_global_stats:
        return _by_stored(site, [*learned, mean * factor, variance * factor], spec.eps)
    return _by_measured(site, learned, spec.eps)[0]


@form(addons.BN)
def bn(spec: addons.BN, site: Site) -> Tensor:
    if spec.use_global_stats:
        return _by_stored(site, site.params, spec.eps)
    return _by_measured(site, site.params[:2], spec.eps)[0]


@form(segmentation.SegNetBN)
def segnet_bn(spec: segmentation.SegNetBN, site: Site) -> list[Tensor]:
    if site.rank != 4:
        site.bottoms[0], site.shapes[0] = site.image()[0], site.top_shapes[0]
    if spec.normalizes:
        return _by_measured(site, site.params, spec.eps)[: len(site.top_shapes)]
    if len(site.top_shapes) > 1:
        raise site.refusal("for statistics that it does not measure")
    return [site.x * site.params[0] + site.params[1]]


def _by_stored(site: Site, params: Sequence[Array], eps: float) -> Tensor:
    pairs = zip(params, ("scale", "bias", "mean", "variance"), strict=True)
    constants = [site.builder.constant(values.ravel(), role) for values, role in pairs]
    return site.x.op("BatchNormalization", *constants, epsilon=float(eps))


def _by_measured(site: Site, learned: Sequence[Array], eps: float) -> list[Tensor]:
    """The top, and the batch's mean and variance."""
    axes = [0, *range(2, site.rank)]
    mean = site.x.op("ReduceMean", axes=axes)
    centred = site.x - mean
    variance = (centred * centred).op("ReduceMean", axes=axes)
    scale, shift = map(site.by_channel, learned)
    return [centred / (variance + float(eps)).op("Sqrt") * scale + shift, mean, variance]


@form(specs.MVN)
def mvn(spec: specs.MVN, site: Site) -> Tensor:
    x, axes = site.image()[0], [1, 2, 3] if spec.across_channels else [2, 3]
    centred = x - x.op("ReduceMean", axes=axes)
    if not spec.normalize_variance:
        return centred
    return centred / ((centred * centred).op("ReduceMean", axes=axes).op("Sqrt") + float(spec.eps))


@form(ssd.Normalize, ssd.NormalizeBBox)
def normalize(spec: ssd.Normalize, site: Site) -> Tensor:
    axes = list(range(1, site.rank)) if spec.across_spatial else [1]
    norm = ((site.x * site.x).op("ReduceSum", axes) + float(spec.eps)).op("Sqrt")
    return site.x / norm * site.by_channel(site.params[0])
