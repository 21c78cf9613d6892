"""Refusing what a fork adds to a solver or a data layer, where it would change the training."""

from protolint.errors import ProtolintError
from protolint.schema.binary import binary_class
from protolint.schema.message import Message

# These tune a fork's speed or reports, and leave its results alone.
_HARMLESS = frozenset(
    {"cache", "engine", "parser_threads", "precache", "richness", "threads", "use_gpu_transform"}
    | {"ap_version", "show_per_class_result", "store_blobs_in_old_format"}
)


def refuse_fork_fields(message: Message) -> None:
    known = binary_class(message.descriptor.name).DESCRIPTOR.fields_by_name  # BVLC's.
    for name, value in vars(message).items():
        field = message.descriptor.fields[name]
        if name not in known and name not in _HARMLESS and value != field.default:
            raise unsupported(message, name, f"`{name}`")


def unsupported(message: Message, field: str, what: str) -> ProtolintError:
    return ProtolintError(
        f"{message.where(field).place}: {what} belongs to a fork of Caffe, "
        "and protolint can check it but not run it"
    )
