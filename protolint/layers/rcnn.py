"""The layers of Fast R-CNN, Faster R-CNN and R-FCN, with those that they write in Python."""

import re
from collections.abc import Callable

from protolint.layers.base import LayerError
from protolint.layers.dims import Shape, count, differ, four_axes
from protolint.layers.image import ImageSpec
from protolint.layers.loss import SoftmaxWithLoss
from protolint.layers.python import Python
from protolint.layers.variants import variant
from protolint.schema.message import Message

_REGIONS: Shape = (None, 5)  # Each row is an image's index and four corners.


class ROIPooling(ImageSpec):
    """Takes the maxima of a `pooled_h` x `pooled_w` grid over each region of a feature map.

    The second bottom has a row for each region: the image's index and four corners.
    """

    type = "ROIPooling"
    fork = "rcnn"
    blocks = ("roi_pooling_param",)
    required = ("pooled_h", "pooled_w")
    bottoms = (2, 2)

    def resolve(self) -> None:
        self.pooled = self.positive("pooled_h"), self.positive("pooled_w")
        self.spatial_scale: float = getattr(self.layer, self.blocks[0]).spatial_scale

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(self.image(bottoms, 1)[0], self.image(bottoms)[1], *self.pooled)]


class ROIAlign(ROIPooling):
    """ROIPooling that interpolates instead of rounding to whole positions."""

    type = "ROIAlign"
    blocks = ("roi_align_param",)
    bottoms = (2, 3)


class PSROIPooling(ImageSpec):
    """R-FCN's pooling: each cell of a region's grid is the average of its own set of channels.

    The first bottom needs `output_dim * group_size^2` channels, and the top is (regions,
    `output_dim`, `group_size`, `group_size`).
    """

    type = "PSROIPooling"
    fork = "rcnn"
    blocks = ("psroi_pooling_param",)
    required = ("spatial_scale", "output_dim", "group_size")
    bottoms = (2, 2)

    def resolve(self) -> None:
        self.output_dim = self.positive("output_dim")
        self.group_size = self.positive("group_size")
        self.spatial_scale: float = self.layer.psroi_pooling_param.spatial_scale

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        cells = (self.output_dim, self.group_size, self.group_size)
        if differ(self.image(bottoms)[1], count(cells)):
            message = (
                f"{self.describe(0, bottoms[0])} must have `output_dim` * `group_size`^2 = "
                f"{self.output_dim} * {self.group_size}^2 = {count(cells)} channels"
            )
            raise self.error("shape-mismatch", message, "output_dim", bottoms=[0])
        return [(self.image(bottoms, 1)[0], *cells)]


class SmoothL1Loss(ImageSpec):
    """The loss of box regression: quadratic in small differences, linear in large ones.

    The bottoms are predictions, targets, and one or two blobs of weights, all of one shape. R-FCN
    adds a second top with the loss of each region.
    """

    type = "SmoothL1Loss"
    fork = "rcnn"
    blocks = ("smooth_l1_loss_param", "loss_param")
    bottoms = (2, 4)
    tops = (1, 2)
    is_loss = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        shape = self.image(bottoms)
        for index in range(1, len(bottoms)):
            for axis, size in enumerate(self.image(bottoms, index)):
                if differ(shape[axis], size) and (axis or index == 1):
                    raise self.mismatch(bottoms, 0, index, "must have the same shape", axis)
        return [(), (shape[0], 1, *shape[2:])][: len(self.layer.top) or 1]


class SmoothL1LossOHEM(SmoothL1Loss):
    """Another name for R-FCN's SmoothL1Loss."""

    type = "SmoothL1LossOHEM"


@variant(lambda layer: len(layer.top) == 3)
class PerRegionSoftmaxWithLoss(SoftmaxWithLoss):
    """R-FCN's SoftmaxWithLoss has a third top: the loss of each label."""

    fork = "rcnn"
    tops = (1, 3)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        # R-FCN's Python layers give the labels four axes; Faster R-CNN's give them fewer.
        return [*super().top_shapes(bottoms), four_axes(bottoms[1])][: len(self.layer.top) or 1]


class SoftmaxWithLossOHEM(PerRegionSoftmaxWithLoss):
    """Another name for R-FCN's SoftmaxWithLoss, whose third top is the loss of each label."""

    type = "SoftmaxWithLossOHEM"


class BoxAnnotatorOHEM(ImageSpec):
    """Keeps the `roi_per_img` regions with the highest loss, and masks the others.

    The bottoms are regions, their losses, labels and box weights; the tops mask the last two.
    """

    type = "BoxAnnotatorOHEM"
    fork = "rcnn"
    blocks = ("box_annotator_ohem_param",)
    required = ("roi_per_img",)
    bottoms = (4, 4)
    tops = (2, 2)

    def resolve(self) -> None:
        self.positive("roi_per_img")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        for index, (width, what) in enumerate([(5, "region"), (1, "loss"), (1, "label")]):
            if differ(self.image(bottoms, index)[1], width):
                message = f"{self.describe(index, bottoms[index])} must have a {what} in each row"
                raise LayerError("shape-mismatch", message, at=("bottom", index), bottoms=[index])
        return [self.image(bottoms, 2), self.image(bottoms, 3)]


def _roi_data(layer: Message, bottoms: list[Shape | None]) -> list[Shape | None]:
    # Its configuration, not the net, sets the image size and whether boxes depend on the class.
    known = {"data": (None, 3, None, None), "im_info": (None, 3), "rois": _REGIONS}
    known |= {"gt_boxes": _REGIONS, "labels": (None,)}
    return [(None, None) if top.startswith("bbox_") else known.get(top) for top in layer.top]


def _proposals(layer: Message, bottoms: list[Shape | None]) -> list[Shape | None]:
    return [_REGIONS, (None, 1)]


def _anchor_targets(layer: Message, bottoms: list[Shape | None]) -> list[Shape | None]:
    # People change the anchors in the code, so their number is taken from the scores.
    scores = bottoms[0] if bottoms else None
    if scores is None or len(scores) != 4 or len(layer.top) != 4:
        return []
    num, channels, height, width = four_axes(scores)
    anchors = channels and (channels // 2 or None)
    offsets = (num, count((anchors, 4)), height, width)
    return [(num, 1, count((anchors, height)), width), offsets, offsets, offsets]


def _proposal_targets(layer: Message, bottoms: list[Shape | None]) -> list[Shape | None]:
    if len(layer.top) != 5:
        return [_REGIONS]
    classes = re.search(r"num_classes\W+([1-9]\d{0,6})\b", layer.python_param.param_str)
    offsets = (None, 4 * int(classes[1]) if classes else None)
    return [_REGIONS, (None, 1), offsets, offsets, offsets]


_PYTHON_LAYERS: dict[str, Callable[[Message, list[Shape | None]], list[Shape | None]]] = {
    "roi_data_layer.layer.RoIDataLayer": _roi_data,
    "rpn.proposal_layer.ProposalLayer": _proposals,
    "rpn.anchor_target_layer.AnchorTargetLayer": _anchor_targets,
    "rpn.proposal_target_layer.ProposalTargetLayer": _proposal_targets,
}


def _class_path(layer: Message) -> str:
    return f"{layer.python_param.module}.{layer.python_param.layer}"


@variant(lambda layer: _class_path(layer) in _PYTHON_LAYERS)
class RegionPython(Python):
    """One of py-faster-rcnn's Python layers, whose tops are known without running it."""

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape | None]:
        return self.partial_top_shapes(list(bottoms))

    def partial_top_shapes(self, bottoms: list[Shape | None]) -> list[Shape | None]:
        shapes = _PYTHON_LAYERS[_class_path(self.layer)](self.layer, bottoms)
        return (shapes + [None] * len(self.layer.top))[: len(self.layer.top)]
