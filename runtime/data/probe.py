"""From a data layer to its feed, and to the shapes that its first record gives."""

from collections.abc import Callable, Sequence
from typing import Any

from protolint.errors import ProtolintError
from protolint.graph.model import Layer
from protolint.layers.base import Shape

from .feed import Feed, Stream
from .hdf5_feed import Hdf5Feed
from .image_feeds import DatabaseFeed, ImageListFeed
from .window_feed import WindowFeed

FEEDS: dict[str, Callable[[Any, Stream], Feed]] = {
    "Data": DatabaseFeed,
    "HDF5Data": Hdf5Feed,
    "ImageData": ImageListFeed,
    "WindowData": WindowFeed,
}


def open_feed(layer: Layer, stream: Stream) -> Feed:
    try:
        return FEEDS[layer.type](layer.spec, stream)
    except ProtolintError as error:
        error.args = (f"{layer.title}: {error}",)
        raise


def require_shapes(layer: Layer) -> Sequence[Shape] | None:
    """A ShapeProbe for running a net: a source that cannot be read is an error."""
    if layer.type not in FEEDS or layer.spec is None:
        return None
    return open_feed(layer, Stream()).shapes


def probe_shapes(layer: Layer) -> Sequence[Shape] | None:
    """A ShapeProbe for looking at a net, which needs no data set."""
    try:
        return require_shapes(layer)
    except (ProtolintError, OSError):
        return None
