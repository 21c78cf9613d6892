"""The conditions on which Caffe's fillers abort."""

from typing import NamedTuple

from protolint.layers.dims import Shape, differ
from protolint.schema.message import Message
from protolint.wording import shape_text

FILLER_TYPES = (
    "constant",
    "gaussian",
    "uniform",
    "xavier",
    "msra",
    "bilinear",
    "positive_unitball",
)


class FillerFault(NamedTuple):
    field: str
    message: str


def filler_fault(filler: Message, shape: Shape | None) -> FillerFault | None:
    """Why a FillerParameter cannot fill a blob of this shape, if it cannot."""
    kind = filler.type
    if kind not in FILLER_TYPES:
        return FillerFault("type", f"unknown filler type `{kind}`")
    if filler.sparse != -1:
        if kind != "gaussian":
            return FillerFault("sparse", f"`sparse` works with a gaussian filler, not with {kind}")
        if filler.sparse < 0:
            return FillerFault("sparse", "`sparse` cannot be negative")
    if kind == "gaussian" and not filler.std > 0:
        return FillerFault("std", f"a gaussian filler needs `std` above 0, not {filler.std:g}")
    if kind == "uniform" and not filler.min <= filler.max:
        message = f"the uniform filler's `min` {filler.min:g} is above its `max` {filler.max:g}"
        return FillerFault("min" if "min" in filler else "max", message)
    return None if shape is None else _shape_fault(filler, shape)


def _shape_fault(filler: Message, shape: Shape) -> FillerFault | None:
    kind = filler.type
    if kind == "bilinear" and (len(shape) != 4 or differ(shape[2], shape[3])):
        message = f"a bilinear filler needs a square blob with 4 axes, not {shape_text(shape)}"
        return FillerFault("type", message)
    if not shape:
        if kind in ("xavier", "msra", "positive_unitball") or filler.sparse >= 0:
            return FillerFault("type", f"this {kind} filler cannot fill a blob with no axes")
    elif shape[0] is not None and filler.sparse > shape[0]:
        message = f"`sparse` is {filler.sparse}, more than the first axis of {shape_text(shape)}"
        return FillerFault("sparse", message)
    return None
