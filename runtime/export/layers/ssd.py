"""SSD's prior boxes, and the decoding and suppression of its detections."""

import numpy as np

from protolint.layers import ssd as specs

from ...kernels.boxes import prior_boxes
from ..builder import FLOAT, Size, Tensor
from .base import Site, form

_DROPPED = float(np.finfo(np.float32).min)  # The score of a box that is not kept.


@form(specs.PriorBox)
def prior_box(spec: specs.PriorBox, site: Site) -> Tensor:
    builder = site.builder
    if not any(None in shape[2:] for shape in site.shapes):
        fixed = [(1, 1, *map(site.fixed, shape[2:])) for shape in site.shapes]
        return builder.constant(prior_boxes(spec, fixed), "priors")

    def x_and_y(bottom: int) -> Tensor:
        return builder.vector(site.image(bottom)[1][:1:-1]).op("Cast", to=FLOAT)

    image = builder.constant(np.array(spec.image_size[::-1], float)) if spec.image_size else None
    image = image or x_and_y(1)
    step = np.array(spec.step[::-1], float) if spec.step else image / x_and_y(0)
    y, x = (builder.count_to(size).op("Cast", to=FLOAT) for size in site.image()[1][2:])
    cells = x.reshape(1, -1, 1) * [1.0, 0.0] + y.reshape(-1, 1, 1) * [0.0, 1.0]
    # The axes are position, box, offset, and x or y.
    offsets = np.array(spec.offsets or [(spec.offset, spec.offset)], float)[:, ::-1]
    centres = (cells.reshape(-1, 1, 1, 2) + offsets) * step
    halves = np.array(spec.boxes)[:, None] / 2
    corners: Tensor = ((centres - halves) / image).op("Concat", (centres + halves) / image, axis=3)
    if spec.clip:
        corners = corners.op("Clip", 0.0, 1.0)
    variances = corners * 0.0 + np.array(spec.variances, float)
    return corners.op("Concat", variances, axis=0).reshape(1, 2, -1)


@form(specs.DetectionOutput)
def detection_output(spec: specs.DetectionOutput, site: Site) -> Tensor:
    if spec.eta < 1 and spec.nms_threshold > 0.5:
        raise site.refusal("with `eta`, as ONNX suppresses at one threshold")
    labels = [label for label in range(spec.num_classes) if label != spec.background_label]
    if not labels or 0 in (spec.top_k, spec.keep_top_k):
        raise site.refusal("that could detect anything")
    builder, length = site.builder, site.sizes(2, 3, bottom=2)[0]
    priors = length / 4 if isinstance(length, Tensor) else length // 4

    # From here on the axes are image, class without the background, and box.
    boxes = _decode(spec, site)
    if not spec.share_location:
        boxes = boxes.op("Gather", labels, axis=1)
    scores = site.bottoms[1].reshape(0, -1, spec.num_classes).transpose(0, 2, 1)
    count = _at_most(priors, spec.top_k)
    scores, best = builder.ops(
        "TopK", 2, scores.op("Gather", labels, axis=1), builder.vector([count]), axis=2
    )
    boxes = _take(boxes.reshape(-1, 4), best + _first_boxes(spec, site, len(labels)) * priors)

    kept = _suppress(spec, boxes.reshape(-1, count, 4), scores.reshape(-1, 1, count), count)
    flat_scores, per_image = scores.reshape(-1), count * len(labels)
    survivors = _only(flat_scores, kept)
    if spec.keep_top_k > 0:
        most = builder.vector([_at_most(per_image, spec.keep_top_k)])
        _, places = builder.ops("TopK", 2, survivors.reshape(-1, per_image), most, axis=1)
        survivors = _only(survivors, (places + _images(site, 2) * per_image).reshape(-1))
    # In Caffe's order: by image, by class, and by falling score.
    found = survivors.op("Greater", _DROPPED).op("NonZero").reshape(-1)
    images = found / per_image
    classes = builder.op("Gather", labels, (found - images * per_image) / count)
    columns = [images.op("Cast", to=FLOAT), classes.op("Cast", to=FLOAT), _take(flat_scores, found)]
    columns = [column.op("Unsqueeze", [1]) for column in columns]
    rows = builder.op("Concat", *columns, _take(boxes.reshape(-1, 4), found), axis=1)
    return _never_empty(site, rows).op("Unsqueeze", [0, 1])


def _decode(spec: specs.DetectionOutput, site: Site) -> Tensor:
    """(images, 1 or classes, priors, 4)"""
    sets = 1 if spec.share_location else spec.num_classes
    offsets = site.x.reshape(0, -1, sets, 4).transpose(0, 2, 1, 3)
    priors, variances = (site.bottoms[2].slice(1, i, i + 1).reshape(1, 1, -1, 4) for i in (0, 1))
    if not spec.variance_encoded_in_target:
        offsets *= variances
    first, last = _halves(priors)
    sizes = last - first
    if spec.code_type == "CORNER":
        boxes = priors + offsets
    elif spec.code_type == "CORNER_SIZE":
        boxes = priors + offsets * sizes.op("Concat", sizes, axis=3)
    else:
        shifts, growths = _halves(offsets)
        centres, reach = (first + last) * 0.5 + shifts * sizes, growths.op("Exp") * sizes * 0.5
        boxes = (centres - reach).op("Concat", centres + reach, axis=3)
    return boxes.op("Clip", 0.0, 1.0) if spec.clip else boxes


def _suppress(spec: specs.DetectionOutput, boxes: Tensor, scores: Tensor, count: Size) -> Tensor:
    """The flat places of the boxes that are kept. Each class of each image is a list of its own."""
    # To Caffe a box that is inside out overlaps nothing, whereas ONNX would turn it round.
    first, last = _halves(boxes, axis=2)
    upright = first.op("Concat", last.op("Max", first), axis=2)
    most = boxes.builder.vector([_at_most(count, spec.keep_top_k)])
    # The boxes are in order, and OpenCV takes no negative scores, so places stand in for them.
    merits = (boxes.builder.count_to(count) * -1 + count).op("Cast", to=FLOAT)
    merits *= scores.op("Greater", float(spec.confidence_threshold)).op("Cast", to=FLOAT)
    overlap = min(float(spec.nms_threshold), 1.0)
    chosen = upright.op("NonMaxSuppression", merits, most, [overlap], [0.5])
    return chosen.op("Gather", 0, axis=1) * count + chosen.op("Gather", 2, axis=1)


def _never_empty(site: Site, rows: Tensor) -> Tensor:
    """If nothing at all is found, Caffe gives each image a row of -1."""
    images = _images(site, 2).op("Cast", to=FLOAT)
    blanks = images * ([1.0] + [0.0] * 6) + ([0.0] + [-1.0] * 6)
    found = rows.size(0)
    wanted = found + (found.op("Min", [1]) * -1 + 1) * site.sizes(0, 1)[0]
    return rows.op("Concat", blanks, axis=0).op("Slice", [0], wanted, [0])


def _first_boxes(spec: specs.DetectionOutput, site: Site, classes: int) -> Tensor:
    """Which set of boxes each class of each image has, as (images, 1 or classes, 1)."""
    images = _images(site, 3)
    return images if spec.share_location else images * classes + np.arange(classes)[:, None]


def _images(site: Site, rank: int) -> Tensor:
    """Each image's index, on the first of so many axes."""
    return site.builder.count_to(site.sizes(0, 1)[0]).reshape(-1, *(1,) * (rank - 1))


def _at_most(size: Size, limit: int) -> Size:
    if limit < 0:
        return size
    return size.op("Min", [limit]) if isinstance(size, Tensor) else min(size, limit)


def _halves(boxes: Tensor, axis: int = 3) -> tuple[Tensor, Tensor]:
    return boxes.slice(axis, 0, 2), boxes.slice(axis, 2, 4)


def _take(rows: Tensor, places: Tensor) -> Tensor:
    return rows.op("Gather", places, axis=0)


def _only(scores: Tensor, places: Tensor) -> Tensor:
    """The scores, with all but those at `places` dropped."""
    dropped = scores.builder.op("Expand", _DROPPED, scores.op("Shape"))
    return dropped.op("ScatterElements", places, _take(scores, places), axis=0)
