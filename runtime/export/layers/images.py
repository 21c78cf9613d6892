"""The forks' layers that resize or shuffle feature maps."""

from protolint.layers import addons, segmentation

from ..builder import END, INT64, Size, Tensor
from .base import Site, form


@form(addons.Upsample)
def upsample(spec: addons.Upsample, site: Site) -> Tensor:
    return site.x.op(
        "Resize",
        None,
        [1.0, 1.0, spec.scale, spec.scale],
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@form(segmentation.Unpooling)
def unpooling(spec: segmentation.Unpooling, site: Site) -> Tensor:
    builder, planes = site.builder, site.sizes(0, 2)
    size: list[Size] = list(spec.size or ())
    if not size:
        axes = zip(site.sizes(2), spec.scales, spec.trims, strict=True)
        size = [side * scale - trim for side, scale, trim in axes]
    blank = builder.op("Expand", 0.0, builder.vector([*planes, builder.product(size)]))
    values, places = (bottom.reshape(0, 0, -1) for bottom in site.bottoms)
    spread = blank.op("ScatterElements", places.op("Cast", to=INT64), values, axis=2)
    return spread.reshape(0, 0, *size)


@form(segmentation.Interp)
def interp(spec: segmentation.Interp, site: Site) -> Tensor:
    x, (batch, channels, *sides) = site.image()
    before, after = spec.crop
    if before or after:
        x = x.op("Slice", [before] * 2, [-after or END] * 2, [2, 3])
    if spec.follows_bottom:
        size = site.image(1)[1][2:]
    else:
        size = [
            known
            or (site.builder.vector([side]) - (before + after + 1)) / spec.shrink * spec.zoom + 1
            for known, side in zip(site.top_shapes[0][2:], sides, strict=True)
        ]
    shape = site.builder.vector([batch, channels, *size])
    corners = "align_corners"
    return x.op("Resize", None, None, shape, mode="linear", coordinate_transformation_mode=corners)


@form(addons.ShuffleChannel)
def shuffle_channel(spec: addons.ShuffleChannel, site: Site) -> Tensor:
    x, (_, channels, *size) = site.image()
    grouped = x.reshape(0, spec.group, -1, *size)
    return grouped.transpose(0, 2, 1, 3, 4).reshape(0, channels, *size)


@form(addons.Reorg)
def reorg(spec: addons.Reorg, site: Site) -> Tensor:
    """In Darknet's order, which reads the input as if it had other sizes."""
    x, (_, channels, height, width) = site.image()
    stride = spec.stride
    if spec.reverse:
        spread = x.reshape(0, stride, stride, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
        return spread.reshape(0, -1, height * stride, width * stride)
    gathered = x.reshape(0, -1, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)
    rows = height / stride if isinstance(height, Tensor) else height // stride
    return gathered.reshape(0, channels * stride**2, rows, -1)
