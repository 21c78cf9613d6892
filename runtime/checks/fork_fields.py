"""Refusing what a fork adds to a solver or a layer, where it would change the result."""

from collections.abc import Container, Iterable, Iterator

from protolint.errors import ProtolintError
from protolint.graph.model import Layer
from protolint.schema.binary import binary_class
from protolint.schema.message import Message

# These tune a fork's speed or reports, and leave its results alone.
_HARMLESS = frozenset(
    {"cache", "engine", "parser_threads", "precache", "richness", "threads", "use_gpu_transform"}
    | {"ap_version", "show_per_class_result", "store_blobs_in_old_format"}
)
# What forks add to BVLC's parameter blocks, and our layers heed or have no need to.
_HEEDED = frozenset(
    {"engine", "ceil_mode", "hole", "hole_h", "hole_w", "scale_train", "sample_weights_test"}
    | {"scale_bias", "scale_filler", "bias_filler", "class_weighting", "weight_by_label_freqs"}
    | {"pre_fixed_normalizer"}
)


def refuse_fork_fields(message: Message) -> None:
    """For a solver, or a block of a data layer."""
    for name in _additions(message, _HARMLESS):
        raise unsupported(message, name, f"`{name}`")


def refuse_fork_settings(layer: Layer, blocks: Iterable[str]) -> None:
    """A block that is wholly a fork's is its layer's to judge."""
    for name in blocks:
        if name in layer.message and _is_bvlc(layer.message, name):
            block = getattr(layer.message, name)
            for added in _additions(block, _HEEDED):
                raise unsupported(block, added, f"`{added}` in {layer.title}")


def _additions(message: Message, allowed: Container[str]) -> Iterator[str]:
    """The fields from outside BVLC Caffe that are set to something other than their default."""
    for name, value in vars(message).items():
        is_default = value == message.descriptor.fields[name].default
        if not (is_default or name in allowed or _is_bvlc(message, name)):
            yield name


def _is_bvlc(message: Message, field: str) -> bool:
    """A field's `fork` cannot tell, since it is None for those of a user's own schema too."""
    return field in binary_class(message.descriptor.name).DESCRIPTOR.fields_by_name


def unsupported(message: Message, field: str, what: str) -> ProtolintError:
    return ProtolintError(
        f"{message.where(field).place}: {what} belongs to a fork of Caffe, "
        "and protolint can check it but not run it"
    )
