"""What a `.proto` file declares: messages, their fields, and enums."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class EnumType:
    name: str  # Qualified: "PoolingParameter.PoolMethod".
    values: dict[str, int]
    forks: dict[str, str] = field(default_factory=dict)  # For each value that a fork adds.


@dataclass(slots=True, eq=False)
class FieldType:
    name: str
    number: int
    kind: str  # A protobuf scalar type ("uint32", "float" ...), "enum" or "message".
    repeated: bool = False
    default: Any = None  # Stated or implied; an enum's is a name; None if a message or repeated.
    doc: str = ""
    message: "MessageType | None" = None
    enum: EnumType | None = None
    packed: bool = False
    fork: str | None = None  # The overlay that adds it; None in BVLC Caffe or a user's schema.
    required: bool = False  # Protobuf rejects a block that is written without it.
    repeated_by_user: bool = False  # The specs know it as single, but the user's schema repeats it.


@dataclass(slots=True, eq=False)
class MessageType:
    name: str
    fields: dict[str, FieldType]
    doc: str = ""


@dataclass(slots=True, eq=False)
class Schema:
    messages: dict[str, MessageType]
    enums: dict[str, EnumType]
