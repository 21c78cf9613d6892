import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protolint.errors import UsageError
from protolint.schema.binary import binary_class
from protolint.schema.weights import StoredBlob, read_weights


def stored_net(syntax="current"):
    net = binary_class("NetParameter")(name="net")
    for name in ("first", "second"):
        layer = net.layer.add() if syntax == "current" else net.layers.add()
        layer = layer.layer if syntax == "V0" else layer
        layer.name = name
        layer.blobs.add(shape={"dim": [2, 3]}, data=range(6), diff=[9] * 6)
        layer.blobs.add(num=1, channels=1, height=1, width=2, double_data=[0.1, 0.2])
    return net.SerializeToString()


def read(tmp_path, content):
    path = tmp_path / "net.caffemodel"
    path.write_bytes(content)
    return read_weights(path)


def values(blob):
    return np.frombuffer(blob.data, blob.dtype).tolist()


def delimited(key, payload):
    return key + bytes([len(payload)]) + payload


def one_layer(blob, rest=b""):
    return delimited(b"\xa2\x06", delimited(b"\x0a", b"fc") + delimited(b"\x3a", blob) + rest)


TWO = binary_class("BlobProto")(shape={"dim": [2]}).SerializeToString()


@pytest.mark.parametrize("syntax", ["current", "V1", "V0"])
def test_reads_every_syntax(tmp_path, syntax):
    first, second = read(tmp_path, stored_net(syntax))
    assert (first.name, second.name) == ("first", "second")
    weight, bias = second.blobs.values()
    assert (weight.shape, weight.legacy, values(weight)) == ((2, 3), False, [0, 1, 2, 3, 4, 5])
    assert (bias.shape, bias.legacy, values(bias)) == ((1, 1, 1, 2), True, [0.1, 0.2])


@pytest.mark.parametrize(
    "data",
    [
        b"\x2d" + struct.pack("<f", 1) + b"\x2d" + struct.pack("<f", 2),  # Not packed.
        delimited(b"\x2a", struct.pack("<f", 1)) + delimited(b"\x2a", struct.pack("<f", 2)),
        b"\x50\x02" + delimited(b"\x62", struct.pack("<2e", 1, 2)),  # NVCaffe's half floats.
    ],
)
def test_reads_other_encodings_of_the_values(tmp_path, data):
    (layer,) = read(tmp_path, one_layer(TWO + data))
    assert values(layer.blobs[0]) == [1, 2]
    assert layer.blobs[0].is_complete


def test_ignores_a_field_number_that_a_fork_uses_otherwise(tmp_path):
    not_a_message = delimited(b"\xfa\x08", b"\xff\xff")  # Where BVLC has `input_param`.
    (layer,) = read(tmp_path, one_layer(TWO, not_a_message))
    assert (layer.name, layer.blobs[0].shape) == ("fc", (2,))


@pytest.mark.parametrize(
    ("stored", "legacy", "shape", "fits"),
    [
        ((1, 1, 2, 3), True, (2, 3), True),
        ((1, 1, 1, 3), True, (3,), True),
        ((1, 1, 2, 3), False, (2, 3), False),
        ((2, 3, 1, 1), True, (2, 3), False),
        ((1, 1, 1, 1), True, (1, 1, 1, 1, 1), False),
        ((2, 3), False, (2, None), True),
        ((2, 3), False, (3, 2), False),
    ],
)
def test_shapes_match_as_in_caffe(stored, legacy, shape, fits):
    assert StoredBlob(stored, memoryview(b""), legacy=legacy).fits(shape) is fits


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (b"PK\x03\x04\x14\x00", "zip"),
        (b'name: "net"\nlayer { name: "a" }\n', "text file"),
        (b"\x08\x05" + delimited(b"\x12", b"a.caffemodel"), "solver state"),
        (TWO, "holds no layers"),
        (stored_net()[:-5], "truncated after layer `first`: at least 5 more bytes"),
        (stored_net()[:30], "truncated"),
        (stored_net() + b"\0" * 9, "damaged after layer `second`"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"net.caffemodel .*{cause}"):
        read(tmp_path, content)


def test_a_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot read the weights"):
        read_weights(tmp_path / "absent")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(start=st.integers(0, 220), inserted=st.binary(min_size=1, max_size=3))
def test_damage_raises_nothing_but_usage_errors(tmp_path_factory, start, inserted):
    content = stored_net()
    with contextlib.suppress(UsageError):
        read(tmp_path_factory.mktemp("w"), content[:start] + inserted + content[start + 1 :])
