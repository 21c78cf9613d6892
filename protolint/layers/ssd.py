"""The layers of the Single Shot MultiBox Detector."""

from math import sqrt
from typing import ClassVar

from protolint.layers.base import InPlace, LayerError, Spec
from protolint.layers.data import ImageSource
from protolint.layers.dims import Dim, Shape, count, differ, show_product
from protolint.layers.image import ImageSpec
from protolint.layers.joining import Concat
from protolint.layers.variants import variant
from protolint.schema.message import Message

_MOST_RATIOS = 100  # Far above real use; finding the repeated ones is quadratic.


class Normalize(ImageSpec):
    """Divides by the L2 norm of each position or item, then multiplies by a learned scale."""

    type = "Normalize"
    fork = "ssd"
    blocks = ("norm_param",)
    in_place = InPlace.WRONG_GRADIENT
    backward_reads_top = backward_reads_bottom = True

    def resolve(self) -> None:
        norm = getattr(self.layer, self.blocks[0])
        self.across_spatial: bool = norm.across_spatial
        self.channel_shared: bool = norm.channel_shared
        self.eps: float = norm.eps
        self.params = [self.slot("scale", "scale_filler", 1.0)]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_rank(bottoms, 0, 2, 4)
        return bottoms

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [() if self.channel_shared else bottoms[0][1:2]]


class NormalizeBBox(Normalize):
    """OpenCV's name for Normalize."""

    type = "NormalizeBBox"
    blocks = ("normalize_bbox_param",)


class Permute(Spec):
    """Reorders the axes. Those that `order` leaves out follow in their own order."""

    type = "Permute"
    fork = "ssd"
    blocks = ("permute_param",)

    def resolve(self) -> None:
        order = self.layer.permute_param.order
        if len(set(order)) < len(order):
            raise self.error("invalid-parameter", "`order` names an axis twice", "order")

    def axes(self, bottom: Shape) -> list[int]:
        """For each axis of the top, the bottom's."""
        first = [self.canonical_axis(a, bottom, "order") for a in self.layer.permute_param.order]
        return first + [axis for axis in range(len(bottom)) if axis not in first]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [tuple(bottoms[0][axis] for axis in self.axes(bottoms[0]))]


class PriorBox(ImageSpec):
    """The default boxes at each position of a feature map, relative to the second bottom's size.

    The top is (1, 2, H * W * boxes * 4): the corners, then their variances. Each `min_size` gives
    a square, another with its `max_size`, and one box for each aspect ratio.
    """

    type = "PriorBox"
    fork = "ssd"
    blocks = ("prior_box_param",)
    required = ("min_size",)
    bottoms = (1, None)

    def resolve(self) -> None:
        prior = self.layer.prior_box_param
        for field in ("min_size", "aspect_ratio", "variance", "width", "height"):
            for index, value in enumerate(getattr(prior, field)):
                if not value > 0:
                    message = f"`{field}` must be above 0, not {value:g}"
                    raise self.error("invalid-parameter", message, field, index)
        if len(prior.variance) not in (0, 1, 4):
            message = f"`variance` is given {len(prior.variance)} times, not once or 4 times"
            raise self.error("wrong-value-count", message, "variance")
        self.boxes = self._boxes(prior)  # Width and height in pixels, in the top's order.
        self.variances: tuple[float, ...] = (tuple(prior.variance or [0.1]) * 4)[:4]
        self.image_size = self._pair(prior, "img_size", "img")  # None: the second bottom's.
        self.step = self._pair(prior, "step", "step")  # None: the image's size over the map's.
        self.offset: float = prior.offset
        # OpenCV repeats each box at each of these, vertical and horizontal, instead.
        self.offsets = self._zipped(prior, "offset_h", "offset_w")
        self.clip: bool = prior.clip
        if self.image_size is None and len(self.layer.bottom) < 2:
            message = "it needs the image as a second bottom, or its size as `img_size`"
            raise LayerError("wrong-blob-count", message, at=("bottom",))

    def _boxes(self, prior: Message) -> list[tuple[float, float]]:
        if stated := self._zipped(prior, "width", "height"):
            return stated
        if not prior.min_size:
            raise self.missing("min_size")
        if prior.max_size and len(prior.max_size) != len(prior.min_size):
            message = "`max_size` must be given once for each `min_size`, or not at all"
            raise self.error("wrong-value-count", message, "max_size")
        if len(prior.aspect_ratio) > _MOST_RATIOS:
            message = f"`aspect_ratio` is given more than {_MOST_RATIOS} times"
            raise self.error("wrong-value-count", message, "aspect_ratio")
        ratios = [1.0]
        for ratio in prior.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if prior.flip else [ratio]
        boxes = []
        for index, side in enumerate(prior.min_size):
            boxes.append((side, side))
            if prior.max_size:
                if not prior.max_size[index] > side:
                    message = f"`max_size` must be above its `min_size`, {side:g}"
                    raise self.error("invalid-parameter", message, "max_size", index)
                boxes.append((sqrt(side * prior.max_size[index]),) * 2)
            boxes += [(side * sqrt(ratio), side / sqrt(ratio)) for ratio in ratios[1:] if ratio]
        return boxes

    def _zipped(self, prior: Message, first: str, second: str) -> list[tuple[float, float]]:
        if len(getattr(prior, first)) != len(getattr(prior, second)):
            message = f"`{first}` and `{second}` must be given equally often"
            raise self.error("wrong-value-count", message, first if first in prior else second)
        return list(zip(getattr(prior, first), getattr(prior, second), strict=True))

    def _pair(self, prior: Message, field: str, stem: str) -> tuple[float, float] | None:
        names = [f"{stem}_h", f"{stem}_w"]
        written = [name for name in names if name in prior]
        if written and field in prior:
            raise self.conflict(written[0], field)
        if not written and field not in prior:
            return None
        height, width = names if written else (field, field)
        for name in (height, width):
            if not getattr(prior, name) > 0:
                raise self.error("invalid-parameter", f"`{name}` must be given, and above 0", name)
        return getattr(prior, height), getattr(prior, width)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(1, 2, count(self._factors(bottoms)))]

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return {2: show_product(self._factors(bottoms))}

    def _factors(self, bottoms: list[Shape]) -> Shape:
        return (*self.image(bottoms)[2:], len(self.boxes) * max(len(self.offsets), 1), 4)


@variant(lambda layer: layer.concat_param.per_fla_fuse and layer.concat_param.axis == 1)
class FusedConcat(Concat):
    """Intel Caffe's Concat can do the work of the Permute and Flatten layers before it."""

    fork = "intel"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return super().top_shapes(self._flattened(bottoms))

    def arithmetic(self, bottoms: list[Shape]) -> dict[int, str]:
        return super().arithmetic(self._flattened(bottoms))

    def _flattened(self, bottoms: list[Shape]) -> list[Shape]:
        return [(*shape[:1], count(shape[1:]), *[1] * (len(shape) - 2)) for shape in bottoms]


class BoxPredictions(ImageSpec):
    """The first three bottoms are the offsets, the class scores and the prior boxes."""

    fork = "ssd"
    required = ("num_classes",)

    def resolve(self) -> None:
        boxes = getattr(self.layer, self.blocks[0])
        self.num_classes = self.positive("num_classes")
        self.share_location: bool = boxes.share_location
        self.background_label: int = boxes.background_label_id
        self.code_type: str = boxes.code_type

    def check_predictions(self, bottoms: list[Shape]) -> None:
        offsets, scores, priors = (self.image(bottoms, index) for index in range(3))
        if differ(offsets[0], scores[0]):
            raise self.mismatch(bottoms, 0, 1, "must have the same batch size", axis=0)
        if priors[2] is not None:
            boxes = priors[2] // 4
            corners = 4 if self.share_location else 4 * self.num_classes
            self._check_width(bottoms, 0, boxes, corners, "offsets")
            self._check_width(bottoms, 1, boxes, self.num_classes, "class scores")

    def _check_width(self, bottoms: list[Shape], i: int, boxes: int, each: int, what: str) -> None:
        width = self.image(bottoms, i)[1]
        if width is None or width == boxes * each:
            return
        help = f"each `num_output` before it must be {each} times its PriorBox's boxes per position"
        if i == 1 and boxes and width % boxes == 0:
            help = (
                f"it has scores for {width // boxes} classes; set `num_classes` to that, or {help}"
            )
        raise LayerError(
            "shape-mismatch",
            f"{self.describe(i, bottoms[i])} must hold {each} {what} for each of {boxes} prior "
            f"boxes, {boxes * each} in all",
            at=("bottom", i),
            bottoms=[i, 2],
            help=help,
        )


class DetectionOutput(BoxPredictions):
    """Decodes boxes from offsets, class scores and priors, and suppresses those that overlap.

    The top is (1, 1, detections, 7). A row is image, class, score, left, top, right, bottom.
    """

    type = "DetectionOutput"
    blocks = ("detection_output_param", "transform_param")
    bottoms = (3, 5)  # RefineDet adds two.

    def resolve(self) -> None:
        super().resolve()
        output = self.layer.detection_output_param
        nms = output.nms_param
        limits = output if "nms_threshold" in output else nms  # Early OpenCV had no `nms_param`.
        self.variance_encoded_in_target: bool = output.variance_encoded_in_target
        self.confidence_threshold: float = (
            output.confidence_threshold if "confidence_threshold" in output else float("-inf")
        )
        self.nms_threshold: float = limits.nms_threshold
        self.eta: float = nms.eta
        self.top_k: int = limits.top_k if "top_k" in limits else -1  # Negative, like the next: all.
        self.keep_top_k: int = output.keep_top_k
        self.clip: bool = output.clip
        if not self.nms_threshold >= 0:
            message = "`nms_threshold` cannot be negative"
            raise self.error("invalid-parameter", message, "nms_param", "nms_threshold")
        if not 0 < self.eta <= 1:
            message = "`eta` must be above 0 and at most 1"
            raise self.error("invalid-parameter", message, "nms_param", "eta")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_predictions(bottoms)
        return [(1, 1, None, 7)]


class MultiBoxLoss(BoxPredictions):
    """SSD's loss, from offsets, class scores, priors and the true boxes."""

    type = "MultiBoxLoss"
    blocks = ("multibox_loss_param", "loss_param")
    bottoms = (4, 6)  # RefineDet adds two.
    is_loss = True

    def resolve(self) -> None:
        super().resolve()
        loss = self.layer.multibox_loss_param
        mines = loss.mining_type != "NONE"
        if "do_neg_mining" in loss and loss.do_neg_mining != mines:
            message = f"`do_neg_mining` contradicts `mining_type`, which is {loss.mining_type}"
            raise self.error("conflicting-parameters", message, "do_neg_mining")
        if mines and not self.share_location:
            message = "mining negatives needs `share_location: true`"
            raise self.error("conflicting-parameters", message, "share_location")
        if loss.conf_loss_type == "SOFTMAX" and self.background_label >= self.num_classes:
            message = f"`background_label_id` must be below `num_classes`, {self.num_classes}"
            raise self.error("invalid-parameter", message, "background_label_id")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_predictions(bottoms)
        return [()]


class DetectionEvaluate(ImageSpec):
    """Marks each detection as a true or a false positive, for the solver's average precision."""

    type = "DetectionEvaluate"
    fork = "ssd"
    blocks = ("detection_evaluate_param",)
    required = ("num_classes",)
    bottoms = (2, 2)

    def resolve(self) -> None:
        self.num_classes = self.positive("num_classes")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        self.check_shape(bottoms, 0, (1, 1, None, 7), "a DetectionOutput layer's top")
        self.check_shape(bottoms, 1, (1, 1, None, 8), "an AnnotatedData layer's boxes")
        return [(1, 1, None, 5)]


def _resized(transform: Message, record: Shape) -> Shape:
    """A record's shape after SSD's resizing and its crop of two sizes."""
    resize = transform.resize_param
    channels, *sizes = record
    if "resize_param" in transform:
        is_fixed = resize.resize_mode != "FIT_SMALL_SIZE"
        sizes = [size if is_fixed and size else None for size in (resize.height, resize.width)]
    if transform.crop_h and transform.crop_w:
        sizes = [transform.crop_h, transform.crop_w]
    return (3 if transform.force_color else channels, *sizes)


class AnnotatedData(ImageSource):
    """Reads images with their boxes from a database, and augments both.

    The second top is (1, 1, boxes in the batch, 8).
    """

    type = "AnnotatedData"
    fork = "ssd"
    blocks = ("data_param", "transform_param", "annotated_data_param")
    required = ("source", "batch_size")
    tops = (1, 2)

    def resolve(self) -> None:
        self.source = self.path()
        super().resolve()

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        images = self.shapes_for(_resized(self.layer.transform_param, self.record))[0]
        # Without that block, the records may hold a class instead of boxes.
        has_boxes = "annotated_data_param" in self.layer
        labels = (1, 1, None, 8) if has_boxes else (None, 1, None, None)
        return [images, labels][: len(self.layer.top)]


class VideoData(ImageSource):
    """Reads the frames of a camera or a video file.

    With a `source` in `video_data_param` it is TSN's layer, which stacks the frames of several
    snippets of each listed video along the channels.
    """

    type = "VideoData"
    fork = "ssd"
    blocks: ClassVar[tuple[str, ...]] = ("data_param", "transform_param", "video_data_param")
    required = ("batch_size",)
    tops = (1, 2)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.shapes_for(_resized(self.layer.transform_param, (3, None, None)))


@variant(lambda layer: "source" in layer.video_data_param)
class SnippetData(VideoData):
    fork = "tsn"
    blocks = ("video_data_param", "transform_param")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        video, crop = self.layer.video_data_param, self.transform.crop_size
        planes = 2 if video.modality == "FLOW" else 1 if video.grayscale else 3
        sizes: list[Dim] = [crop or size or None for size in (video.new_height, video.new_width)]
        frames = (self.batch_size, planes * video.new_length * video.num_segments, *sizes)
        return [frames, (self.batch_size, 1, 1, 1)][: len(self.layer.top)]
