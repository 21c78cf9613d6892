"""The schemas that files are read with: BVLC Caffe's, its forks' additions, and a user's own."""

from functools import cache, lru_cache
from pathlib import Path

from protolint.errors import UsageError
from protolint.files import read_grammar
from protolint.limits import MAX_FILE_BYTES
from protolint.schema.model import Schema
from protolint.schema.proto import read_proto

# Each has an overlay, grammar/forks/NAME.proto. A field belongs to the first that declares it.
FORKS = {
    "addons": "common add-ons to Caffe",
    "ssd": "SSD",
    "rcnn": "Faster R-CNN and R-FCN",
    "segnet": "SegNet",
    "deeplab": "DeepLab and PSPNet",
    "tsn": "Temporal Segment Networks",
    "nvidia": "NVCaffe",
    "intel": "Intel Caffe",
}
DIALECTS = ("auto", "bvlc", *FORKS)
# The other overlays that a fork draws on.
_BORROWED = {"tsn": ("ssd", "rcnn"), "nvidia": ("ssd",), "intel": ("ssd", "rcnn", "nvidia")}

# The values of `lr_policy` that forks add.
FORK_RATE_POLICIES = {"plateau": "ssd", "multifixed": "intel"}


def allows(dialect: str, fork: str) -> bool:
    """Whether a file in this dialect may use what `fork` adds. Any fork may have the add-ons."""
    if dialect == "bvlc":
        return False
    return dialect in ("auto", fork) or fork in ("addons", *_BORROWED.get(dialect, ()))


def load_schema(proto: str | None = None) -> Schema:
    """BVLC's schema with every fork's additions, and over those the user's `caffe.proto`."""
    if proto is None:
        return _built_in_schema()
    try:
        with Path(proto).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the schema {proto}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{proto} is too large for a schema: over {MAX_FILE_BYTES:,} bytes")
    return _user_schema(proto, content)


def read_bvlc_schema() -> Schema:
    """A fresh copy of BVLC's schema alone."""
    schema = Schema({}, {})
    _add_packaged(schema, "caffe.proto")
    return schema


def _read_all_dialects() -> Schema:
    schema = read_bvlc_schema()
    for fork in FORKS:
        _add_packaged(schema, f"forks/{fork}.proto", fork)
    return schema


_built_in_schema = cache(_read_all_dialects)


@lru_cache(maxsize=8)
def _user_schema(path: str, content: bytes) -> Schema:
    """Cached by content, so that an editor sees the file change."""
    schema = _read_all_dialects()
    read_proto(content.decode("utf-8-sig", "replace"), path, schema)
    return schema


def _add_packaged(schema: Schema, name: str, fork: str | None = None) -> None:
    read_proto(read_grammar(name), name, schema, fork)
