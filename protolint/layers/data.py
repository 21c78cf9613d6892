"""Layers through which data enters and leaves a net."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from protolint.layers.base import Arity, LayerError, ParamSlot, Spec
from protolint.layers.dims import Dim, Shape, differ, four_axes
from protolint.schema.message import Message
from protolint.wording import counted, shape_text


class Source(Spec):
    """A layer with no bottoms."""

    bottoms = (0, 0)
    tops: ClassVar[Arity] = (1, None)

    def per_top(self, field: str) -> list[Any]:
        """The values of a field that is given once for all tops, or once for each."""
        values, tops = getattr(getattr(self.layer, self.blocks[0]), field), len(self.layer.top)
        if len(values) not in (1, tops):
            message = (
                f"`{field}` is given {counted(len(values), 'time')} for {counted(tops, 'top')}"
            )
            help = "give it once, or once for each top"
            raise self.error("wrong-value-count", message, field, help=help)
        return list(values) * (tops // len(values))

    def path(self) -> str:
        path: str = getattr(self.layer, self.blocks[0]).source
        if not path:
            raise self.missing("source", '"PATH"')
        return path


class Input(Source):
    """Declares blobs that the caller fills, with one `shape` for all tops or one for each."""

    type = "Input"
    blocks = ("input_param",)
    required = ("shape",)

    def resolve(self) -> None:
        self.shapes: list[Shape] = [()] * len(self.layer.top)
        if self.layer.input_param.shape:
            self.shapes = [tuple(shape.dim) for shape in self.per_top("shape")]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.shapes


class DummyData(Source):
    """Makes up its tops with fillers, for tests and timing.

    A top whose filler is not constant is drawn anew in every forward pass.
    """

    type = "DummyData"
    blocks = ("dummy_data_param",)
    required = ("shape",)

    def resolve(self) -> None:
        dummy = self.layer.dummy_data_param
        # One for each top; None fills with 0.
        self.fillers: list[Message | None] = (
            self.per_top("data_filler") if dummy.data_filler else [None] * len(self.layer.top)
        )
        axes = ("num", "channels", "height", "width")
        legacy = next((field for field in axes if getattr(dummy, field)), None)
        if legacy and dummy.shape:
            raise self.conflict(legacy, "shape")
        if legacy:
            self.shapes: list[Shape] = list(zip(*map(self.per_top, axes), strict=True))
        elif dummy.shape:
            self.shapes = [tuple(shape.dim) for shape in self.per_top("shape")]
        else:
            raise self.missing("shape", "{ dim: N }")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        for index, filler in enumerate(self.fillers):
            if filler is not None:
                written = min(index, len(self.layer.dummy_data_param.data_filler) - 1)
                at = ("dummy_data_param", "data_filler", written)
                self.check_filler(filler, self.shapes[index], at)
        return self.shapes


class Parameter(Source):
    """A learned blob of the given `shape`, offered as a top. It starts at 0."""

    type = "Parameter"
    blocks = ("parameter_param",)
    required = ("shape",)
    tops = (1, 1)
    params = (ParamSlot("weight", None),)

    def resolve(self) -> None:
        self.shape: Shape = tuple(self.layer.parameter_param.shape.dim)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.shape]

    def param_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [self.shape]


class Transform(NamedTuple):
    """A `transform_param`: the output is `(pixel - mean) * scale`, cropped and perhaps mirrored."""

    scale: float
    mirror: bool
    crop_size: int  # 0: no crop.
    mean_file: str | None
    mean_values: tuple[float, ...]  # None, one for all channels, or one for each.
    force_color: bool
    force_gray: bool


class ImageSource(Source):
    """Gives batches of (channels, height, width) records, and their labels."""

    tops = (2, 2)
    record: Shape = (None, None, None)  # As far as the prototxt tells.

    def resolve(self) -> None:
        self.batch_size = self.positive("batch_size")
        transform = self.layer.transform_param
        self.transform = Transform(
            transform.scale,
            transform.mirror,
            transform.crop_size,
            transform.mean_file if "mean_file" in transform else None,
            tuple(transform.mean_value),
            transform.force_color,
            transform.force_gray,
        )
        if "mean_file" in transform and transform.mean_value:
            raise LayerError(
                "conflicting-parameters",
                "`mean_file` and `mean_value` cannot both be set",
                at=("transform_param", "mean_value"),
                help="remove one of them",
            )

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.shapes_for(self.record)

    def shapes_for(self, record: Shape) -> list[Shape]:
        """The top shapes, given the (channels, height, width) of a record before the transform."""
        channels, height, width = record
        crop, means = self.transform.crop_size, len(self.transform.mean_values)
        if crop and min(height or crop, width or crop) < crop:
            message = (
                f"`crop_size` {crop} is larger than the images, which are {shape_text(record)}"
            )
            raise LayerError("out-of-bounds", message, at=("transform_param", "crop_size"))
        if means > 1 and differ(means, channels):
            raise LayerError(
                "wrong-value-count",
                f"`mean_value` is given {means} times, but the images are {shape_text(record)}",
                at=("transform_param", "mean_value"),
                help="give it once, or once for each channel",
            )
        return self.batch((channels, crop or height, crop or width))

    def batch(self, item: Shape) -> list[Shape]:
        return [(self.batch_size, *item), (self.batch_size,)][: len(self.layer.top)]


class Data(ImageSource):
    """Reads batches of images and labels from an LMDB or LevelDB database.

    The tops are (batch_size, C, H, W) and (batch_size). C, H and W come from the records, and
    `crop_size` replaces H and W. The default `backend` is LEVELDB.
    """

    type = "Data"
    blocks = ("data_param", "transform_param")
    required = ("source", "batch_size")
    tops = (1, 2)

    def resolve(self) -> None:
        self.source = self.path()
        super().resolve()
        self.backend: str = self.layer.data_param.backend


class ImageData(ImageSource):
    """Reads the image files that `source` lists, one `path label` on each line.

    Images are BGR, or grey without `is_color`, and are resized to `new_height` x `new_width`.
    """

    type = "ImageData"
    blocks = ("image_data_param", "transform_param")
    required = ("source", "batch_size")

    def resolve(self) -> None:
        self.source = self.path()
        super().resolve()
        images = getattr(self.layer, self.blocks[0])
        self.root_folder: str = images.root_folder
        self.shuffle: bool = images.shuffle
        self.rand_skip: int = images.rand_skip
        self.is_color: bool = images.is_color
        self.new_height: int = images.new_height  # 0, like the width: keep each image's size.
        self.new_width: int = images.new_width
        if self.new_height and not self.new_width:
            raise self.half_pair("new_height", "new_width")
        if self.new_width and not self.new_height:
            raise self.half_pair("new_width", "new_height")
        self.record = (3 if self.is_color else 1, self.new_height or None, self.new_width or None)


class WindowData(ImageSource):
    """Reads foreground and background windows of images, warped to `crop_size`, as R-CNN does."""

    type = "WindowData"
    blocks = ("window_data_param", "transform_param")
    required = ("source", "batch_size", "transform_param.crop_size")

    def resolve(self) -> None:
        self.source = self.path()
        super().resolve()
        if not self.transform.crop_size:
            raise LayerError(
                "missing-parameter",
                "`crop_size` is required",
                at=("transform_param", "crop_size"),
                help="add `transform_param { crop_size: N }`",
            )


class MemoryData(ImageSource):
    """Serves batches from arrays that the calling program hands over."""

    type = "MemoryData"
    blocks = ("memory_data_param", "transform_param")
    required = ("batch_size", "channels", "height", "width")

    def resolve(self) -> None:
        super().resolve()
        self.record = tuple(map(self.positive, self.required[1:]))

    def shapes_for(self, record: Shape) -> list[Shape]:
        return self.batch(record)  # The arrays are served as they are.


class HDF5Data(Source):
    """Reads batches from the HDF5 files that `source` lists: for each top, the dataset of its name.

    It does not accept `transform_param`.
    """

    type = "HDF5Data"
    blocks = ("hdf5_data_param",)
    required = ("source", "batch_size")

    def resolve(self) -> None:
        if "transform_param" in self.layer:
            raise LayerError(
                "conflicting-parameters",
                "it does not transform data, and aborts on `transform_param`",
                at=("transform_param",),
                help="remove the block, and transform the data before storing it",
            )
        self.source = self.path()
        self.batch_size = self.positive("batch_size")
        self.shuffle: bool = self.layer.hdf5_data_param.shuffle

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape | None]:
        return [None] * len(self.layer.top)

    def shapes_for(self, rows: Sequence[Sequence[Dim]]) -> list[Shape]:
        """The top shapes, given the shape of one row of each top's dataset."""
        return [(self.batch_size, *row) for row in rows]


class HDF5Output(Spec):
    """Writes its two bottoms to `file_name`, as the datasets `data` and `label`."""

    type = "HDF5Output"
    blocks = ("hdf5_output_param",)
    required = ("file_name",)
    bottoms = (2, 2)
    tops = (0, 0)

    def resolve(self) -> None:
        self.file_name: str = self.layer.hdf5_output_param.file_name
        if not self.file_name:
            raise self.missing("file_name", '"PATH"')

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        for index in (0, 1):
            self.check_rank(bottoms, index, 0, 4)
        if differ(four_axes(bottoms[0])[0], four_axes(bottoms[1])[0]):
            raise self.mismatch(bottoms, 0, 1, "must have the same batch size")
        return []
