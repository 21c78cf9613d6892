"""Protobuf classes for Caffe's binary files, built at run time from BVLC's schema."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FileDescriptor

from protolint.schema.dialects import read_bvlc_schema
from protolint.schema.model import FieldType

_Field = descriptor_pb2.FieldDescriptorProto


@cache
def file_descriptor() -> FileDescriptor:
    """All of `caffe.proto`, in a pool of its own so that a real `caffe_pb2` can be imported too.

    The forks are left out, because they give the same field numbers different meanings.
    """
    schema = read_bvlc_schema()
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
    messages = {name: file.message_type.add(name=name) for name in schema.messages}
    for name, message in schema.messages.items():
        messages[name].field.extend(map(_describe, message.fields.values()))
    for enum in schema.enums.values():
        owner, _, name = enum.name.rpartition(".")
        described = (messages[owner] if owner else file).enum_type.add(name=name)
        for value, number in enum.values.items():
            described.value.add(name=value, number=number)
    descriptor: FileDescriptor = descriptor_pool.DescriptorPool().AddSerializedFile(
        file.SerializeToString()
    )
    return descriptor


@cache
def binary_class(name: str) -> Any:
    """The class that protoc would generate: `binary_class("Datum").FromString(record)`."""
    return message_factory.GetMessageClass(file_descriptor().message_types_by_name[name])


def _describe(field: FieldType) -> descriptor_pb2.FieldDescriptorProto:
    label = "REPEATED" if field.repeated else "REQUIRED" if field.required else "OPTIONAL"
    described = _Field(
        name=field.name,
        number=field.number,
        label=_Field.Label.Value(f"LABEL_{label}"),
        type=_Field.Type.Value(f"TYPE_{field.kind.upper()}"),
    )
    if named_type := field.message or field.enum:
        described.type_name = f".caffe.{named_type.name}"
    if field.packed:
        described.options.packed = True
    if field.default:
        described.default_value = "true" if field.default is True else str(field.default)
    return described
