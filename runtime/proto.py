"""`from protolint.runtime.proto import caffe_pb2`: Caffe's messages, built from the schema."""

import sys
from types import ModuleType
from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from protolint.schema.binary import binary_class, file_descriptor


def _build() -> ModuleType:
    module = ModuleType(f"{__name__}.caffe_pb2", "Caffe's protobuf messages.")
    descriptor = file_descriptor()
    names: dict[str, object] = {"DESCRIPTOR": descriptor}
    for name in descriptor.message_types_by_name:
        names[name] = message = binary_class(name)
        message.__module__ = module.__name__  # Where pickle looks for it.
    for name, enum in descriptor.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update({value.name: value.number for value in enum.values})
    vars(module).update(names)
    return module


caffe_pb2: Any = _build()
sys.modules[caffe_pb2.__name__] = caffe_pb2
