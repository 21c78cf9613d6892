"""Small data sets, nets and solvers, the same for the tests and for the recordings of Caffe."""

import random
from importlib.util import find_spec
from pathlib import Path

import cv2
import h5py
import lmdb
import numpy as np
from hypothesis import strategies as st

from protolint.schema.binary import binary_class

Datum = binary_class("Datum")

RECORDS = 7
PIXELS = np.random.RandomState(0).randint(256, size=(RECORDS, 3, 6, 5)).astype(np.uint8)
MEAN = np.random.RandomState(1).uniform(0, 255, (3, 6, 5)).astype(np.float32)
PHOTO = np.random.RandomState(2).randint(256, size=(20, 24, 3)).astype(np.uint8)
ROWS = np.random.RandomState(3).standard_normal((24, 2, 4, 4)).astype(np.float32)
LABELS = np.random.RandomState(4).randint(3, size=24).astype(np.float32)


def raw(image, label):
    channels, height, width = image.shape
    datum = Datum(channels=channels, height=height, width=width, label=label)
    if image.dtype == np.uint8:
        datum.data = image.tobytes()
    else:
        datum.float_data.extend(image.ravel().tolist())
    return datum.SerializeToString()


def png(image):
    return cv2.imencode(".png", image.transpose(1, 2, 0))[1].tobytes()


def write_lmdb(path, records):
    with lmdb.open(str(path), map_size=1 << 30) as database, database.begin(write=True) as batch:
        for index, record in enumerate(records):
            batch.put(b"%08d" % index, record)


def write_leveldb(path, records):
    import plyvel

    with plyvel.DB(path, create_if_missing=True) as database:
        for index, record in enumerate(records):
            database.put(b"%08d" % index, record)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_sources():
    """In the working directory."""
    records = [raw(image, label) for label, image in enumerate(PIXELS)]
    write_lmdb("raw", records)
    write_lmdb("floats", (raw(image / np.float32(7), i) for i, image in enumerate(PIXELS)))
    encoded = (Datum(data=png(x), label=i, encoded=True) for i, x in enumerate(PIXELS))
    write_lmdb("encoded", (datum.SerializeToString() for datum in encoded))
    write_lmdb("mixed", (raw(x[:, : 4 + i % 3, : 5 - i % 2], i) for i, x in enumerate(PIXELS)))
    if find_spec("plyvel"):  # It has no wheels for the newest Pythons.
        write_leveldb("level", records)
    mean = binary_class("BlobProto")(num=1, channels=3, height=6, width=5, data=MEAN.ravel())
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    Path("pictures").mkdir()
    for index, image in enumerate(PIXELS):
        Path(f"pictures/{index}.png").write_bytes(png(image))
    Path("list.txt").write_text("".join(f"{i}.png {i}\n" for i in range(RECORDS)))
    cv2.imwrite("photo.png", PHOTO)
    Path("windows.txt").write_text("# 0\nphoto.png\n3 20 24\n2\n2 0.9 1 2 9 17\n5 0.1 12 9 23 14\n")
    write_hdf5("first.h5", data=ROWS[:10], label=LABELS[:10].astype(np.int32))
    write_hdf5("second.h5", data=ROWS[10:].astype(np.float64), label=LABELS[10:])
    Path("hdf5.txt").write_text("first.h5\nsecond.h5\n")


@st.composite
def damaged(draw, content):
    """A file's content with a few of the bytes that matter changed, and perhaps cut short."""
    changed = bytearray(content)
    used = np.flatnonzero(np.frombuffer(content, np.uint8))
    for place in draw(st.lists(st.integers(0, len(used) - 1), max_size=3)):
        changed[used[place]] = draw(st.integers(0, 255))
    return bytes(changed[: draw(st.none() | st.integers(0, len(content)))])


def data_net(kind, fields, transform="", batch=3):
    block = {"Data": "data", "ImageData": "image_data", "HDF5Data": "hdf5_data"}
    transform = transform and f"transform_param {{ {transform} }}"
    return (
        f'layer {{ name: "source" type: "{kind}" top: "data" top: "label" {transform}\n'
        f"  {block.get(kind, 'window_data')}_param {{ batch_size: {batch} {fields} }} }}\n"
    )


def lmdb_net(source="raw", transform="", batch=3):
    return data_net("Data", f'source: "{source}" backend: LMDB', transform, batch)


LIST = 'source: "list.txt" root_folder: "pictures/"'
WINDOWS = 'source: "windows.txt" fg_fraction: 0.4'
MEAN_FILE = 'mean_file: "mean.binaryproto"'

# In the TEST phase, nothing in these is left to chance.
DATA_NETS = {
    "raw": lmdb_net(),
    "mean-file": lmdb_net(transform=f"{MEAN_FILE} crop_size: 3 scale: 0.5"),
    "whole-mean-file": lmdb_net(transform=MEAN_FILE),
    "mean-values": lmdb_net(transform="mean_value: [10, 20, 30] scale: 0.1"),
    "one-mean-value": lmdb_net(transform="mean_value: 100 crop_size: 4"),
    "floats": lmdb_net("floats", "mean_value: 2"),
    "encoded": lmdb_net("encoded", f"{MEAN_FILE} crop_size: 4"),
    "force-gray": lmdb_net("encoded", "force_gray: true"),
    "mixed-cropped": lmdb_net("mixed", "crop_size: 3"),
    "mixed-one-by-one": lmdb_net("mixed", batch=1),
    "leveldb": data_net("Data", 'source: "level"', batch=9),
    "images": data_net("ImageData", LIST, "mean_value: [1, 2, 3]"),
    "resized": data_net("ImageData", f"{LIST} new_height: 9 new_width: 4", "crop_size: 4"),
    "gray": data_net("ImageData", f"{LIST} is_color: false"),
    "hdf5": data_net("HDF5Data", 'source: "hdf5.txt"', batch=7),
    "warp": data_net("WindowData", f"{WINDOWS} scale: 0.5", "crop_size: 6 mean_value: 9"),
    "context": data_net("WindowData", f"{WINDOWS} context_pad: 2", "crop_size: 9"),
    "square": data_net("WindowData", f'{WINDOWS} crop_mode: "square"', f"crop_size: 3 {MEAN_FILE}"),
}
# Each of these can give only a few different images, and a few batches show them all.
RANDOM_NETS = {
    "crop-and-mirror": lmdb_net(transform=f"{MEAN_FILE} crop_size: 4 mirror: true", batch=700),
    "mirror": lmdb_net(transform="mirror: true mean_value: [1, 2, 3]", batch=70),
    "windows": data_net("WindowData", f"{WINDOWS} context_pad: 2", "crop_size: 9 mirror: true", 40),
}
DATA_BATCHES = 4

BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  param { lr_mult: 0.5 decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 }
  convolution_param { num_output: 3 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "tanh" type: "TanH" bottom: "conv" top: "tanh" }
EXTRA
layer { name: "fc_a" type: "InnerProduct" bottom: "tanh" top: "a" param { name: "shared" }
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "fc_b" type: "InnerProduct" bottom: "tanh" top: "b"
  param { name: "shared" } param { lr_mult: 0 }
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }
layer { name: "accuracy" type: "Accuracy" bottom: "sum" bottom: "label" top: "accuracy"
  include { phase: TEST } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "sum" bottom: "label" top: "loss"
  loss_weight: 1.5 }
"""
BATCH_NORM = """layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "norm"
  param { lr_mult: 0 } param { lr_mult: 0 } param { lr_mult: 0 } }
layer { name: "again" type: "Eltwise" bottom: "norm" bottom: "squashed" top: "tanh" }"""


def training_net(batch=5, batch_norm=False, source=None):
    body = BODY.replace("EXTRA", BATCH_NORM if batch_norm else "")
    if batch_norm:
        body = body.replace('top: "tanh" }', 'top: "squashed" }', 1)
    return (source or data_net("HDF5Data", 'source: "hdf5.txt"', batch=batch)) + body


def write_solver(fields, net=None, name="solver.prototxt"):
    Path("net.prototxt").write_text(net or training_net())
    Path(name).write_text(f'net: "net.prototxt" solver_mode: CPU\n{fields}\n')
    return name


def first_weights(shapes):
    return [np.random.RandomState(i).uniform(-0.5, 0.5, shape) for i, shape in enumerate(shapes)]


TYPES = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.8",
    "AdaGrad": "delta: 1e-4",
    "RMSProp": "rms_decay: 0.9 delta: 1e-4",
    "AdaDelta": "momentum: 0.9 delta: 1e-3",
    "Adam": "momentum: 0.8 momentum2: 0.99 delta: 1e-4",
}
POLICIES = {
    "fixed": "",
    "step": "gamma: 0.5 stepsize: 3",
    "exp": "gamma: 0.9",
    "inv": "gamma: 0.1 power: 0.75",
    "multistep": "gamma: 0.5 stepvalue: [2, 2, 6, 1]",
    "poly": "power: 1.5",
    "sigmoid": "gamma: 0.7 stepsize: 4",
}
STEPS = 8


def solver_case(number):
    """A solver's fields and its net. Any 42 in a row pair every type with every policy."""
    draw = random.Random(number).choice
    kind, policy = list(TYPES)[number % 6], list(POLICIES)[number % 7]
    fields = f"""
        type: "{kind}" {TYPES[kind]} lr_policy: "{policy}" {POLICIES[policy]} max_iter: 10
        base_lr: {draw([0.01, 0.05])} weight_decay: {draw([0, 0.001, 0.1])}
        regularization_type: "{draw(["L1", "L2"])}" iter_size: {draw([1, 1, 2, 3])}
        clip_gradients: {draw([-1, 0.5, 3])} snapshot_prefix: "case{number}"
    """
    return fields, training_net(draw([2, 5, 8]), batch_norm=draw([False, True]))


# A batch is the whole data set, since Caffe goes back to the first record when it resumes.
def resumable(kind, snapshot_format):
    fields = f"""
        type: "{kind}" {TYPES[kind]} base_lr: 0.05 lr_policy: "multistep" gamma: 0.5
        stepvalue: [2, 5] weight_decay: 0.01 max_iter: 6 snapshot: 3
        snapshot_prefix: "{kind}" snapshot_format: {snapshot_format}
    """
    return write_solver(fields, training_net(24, batch_norm=True))


RESUMABLE = {"SGD": "BINARYPROTO", "Adam": "HDF5"}
LOGGED = """
    base_lr: 0.05 momentum: 0.9 lr_policy: "multistep" gamma: 0.5 stepvalue: 3 max_iter: 8
    display: 2 average_loss: 3 test_iter: 2 test_iter: 3 test_interval: 4 test_compute_loss: true
    clip_gradients: 1.5 snapshot: 5 snapshot_prefix: "logged"
"""
