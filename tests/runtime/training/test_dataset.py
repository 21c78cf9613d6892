import gzip
import signal
import struct
from pathlib import Path

import cv2
import lmdb
import numpy as np
import pytest

from tests.runtime.training import record, samples
from tests.runtime.training.record import RECORDED, needs_caffe
from tests.runtime.training.samples import PIXELS, Datum

FROM_LIST = "dataset", "list.txt", "--root", "pictures"


def values_of(folder):
    with lmdb.open(str(folder), readonly=True, lock=False) as database, database.begin() as batch:
        return [value for _, value in batch.cursor()]


def contents_of(folder):
    records = list(map(Datum.FromString, values_of(folder)))
    images = [np.reshape(list(x.data or x.float_data), (x.channels, x.height, -1)) for x in records]
    return np.array(images), [datum.label for datum in records]


def test_records_and_mean_equal_those_of_caffes_tools(protolint):
    assert "7 records of shape (3, 6, 5) with labels 0 to 6" in protolint(*FROM_LIST, "new")
    theirs = list(map(Datum.FromString, values_of(RECORDED)))
    for datum in theirs:
        datum.ClearField("encoded")
    assert list(map(Datum.FromString, values_of("new"))) == theirs
    assert Path("new_mean.binaryproto").read_bytes() == (RECORDED / "mean.binaryproto").read_bytes()


@needs_caffe
@pytest.mark.parametrize("flags", [(), ("--encode", "png")])
def test_caffe_reads_the_result(flags, protolint):
    protolint(*FROM_LIST, "-o", "new", *flags)
    net = samples.lmdb_net("new", 'mean_file: "new_mean.binaryproto"', batch=7)
    ((batch,),) = record.ask_caffe(("batches", (net, "TEST", 1)))
    np.testing.assert_allclose(batch["data"], PIXELS - PIXELS.mean(0), atol=1e-4)


def test_a_folder_of_classes_is_shuffled_and_its_names_are_saved(protolint):
    for index, image in enumerate(PIXELS):
        folder = Path("animals", ["猫 cat", "ant"][index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.PNG").write_bytes(samples.png(image))
        (folder / f"._{index}.png").write_text("an operating system's litter")
    protolint("dataset", "animals", "new")
    images, labels = contents_of("new")
    assert Path("new_classes.txt").read_text("utf-8") == "ant\n猫 cat\n"
    assert labels != sorted(labels)
    found = {image.astype(np.uint8).tobytes(): x for image, x in zip(images, labels, strict=True)}
    assert found == {image.tobytes(): 1 - index % 2 for index, image in enumerate(PIXELS)}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_idx_files(protolint):
    Path("images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(PIXELS[:, 0])))
    Path("labels-idx1-ubyte").write_bytes(idx(np.arange(7, dtype=np.uint8)))
    protolint("dataset", "images-idx3-ubyte.gz", "labels-idx1-ubyte", "new")
    np.testing.assert_equal(contents_of("new"), (PIXELS[:, :1], list(range(7))))
    Path("cut-ubyte").write_bytes(idx(PIXELS[:, 0])[:-1])
    assert "truncated" in protolint("dataset", "cut-ubyte", "labels-idx1-ubyte", "cut", status=1)


@pytest.mark.parametrize("coarse_label", [b"", b"\x09"])
def test_cifar_files(coarse_label, protolint):
    images = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    for label, image in enumerate(images):
        Path(f"{label}.bin").write_bytes(coarse_label + bytes([label]) + image.tobytes())
    protolint("dataset", "0.bin", "1.bin", "new")
    np.testing.assert_equal(contents_of("new"), (images, [0, 1]))


@pytest.mark.parametrize("images", [PIXELS, PIXELS.transpose(0, 2, 3, 1), PIXELS.astype(float)])
def test_npz_files(images, protolint):
    np.savez("arrays.npz", np.arange(7), images)
    protolint("dataset", "arrays.npz", "new")
    np.testing.assert_equal(contents_of("new"), (PIXELS, list(range(7))))


@pytest.mark.parametrize(
    ("arrays", "message", "status"),
    [
        ({"x": PIXELS, "y": np.arange(6)}, "7 images, which need one number each", 1),
        ({"x": PIXELS, "y": np.arange(7) / 2}, "image 1 of arrays.npz, 0.5, is not whole", 1),
        ({"x": PIXELS, "y": np.array([None] * 7)}, "is not an .npz file of numbers", 1),
        ({"x": [[0], [np.nan]], "y": [0, 1]}, "image 1 of arrays.npz has values that are not", 1),
        ({"x": [[1e300], [0]], "y": [0, 1]}, "image 0 of arrays.npz has values that are not", 1),
        ({"a": PIXELS, "b": PIXELS, "c": PIXELS}, "choose two with --keys", 2),
    ],
)
def test_bad_arrays_are_refused(arrays, message, status, protolint):
    np.savez("arrays.npz", **arrays)
    assert message in protolint("dataset", "arrays.npz", "new", status=status)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.png dog", "list.txt:8: the label `dog`"),
        ("1.png", "list.txt:8: there is no label"),
        ("absent.png 1", "list.txt:8: `absent.png` cannot be read"),
        ("../hdf5.txt 1", "list.txt:8: `../hdf5.txt` is not an image"),
        ("../photo.png 1", "list.txt:8: `../photo.png` has the shape (3, 20, 24), but list.txt:1"),
    ],
)
def test_a_failure_names_the_line_and_leaves_nothing(line, message, protolint):
    with Path("list.txt").open("a") as file:
        print(line, file=file)
    before = set(Path().iterdir())
    assert message in protolint(*FROM_LIST, "new", status=1)
    assert set(Path().iterdir()) == before


def test_mixed_sizes_are_resized_or_kept_on_request(protolint):
    Path("list.txt").write_text("0.png 0\n../photo.png 1\n")
    protolint(*FROM_LIST, "resized", "--resize", "4x8", "--gray")
    expected = cv2.resize(cv2.imread("photo.png", cv2.IMREAD_GRAYSCALE), (8, 4))
    np.testing.assert_array_equal(contents_of("resized")[0][1], [expected])
    assert "mixed sizes" in protolint(*FROM_LIST, "kept", "--keep-sizes", "--encode", "png")
    assert Datum.FromString(values_of("kept")[1]).data == Path("photo.png").read_bytes()
    assert not Path("kept_mean.binaryproto").exists()


def test_arrays_of_many_channels_are_resized(protolint):
    values = np.arange(600, dtype=np.float32).reshape(1, 600, 1, 1)
    np.savez("arrays.npz", x=values, y=[0])
    protolint("dataset", "arrays.npz", "new", "--resize", "2")
    np.testing.assert_array_equal(contents_of("new")[0], np.tile(values, (2, 2)))


@pytest.mark.parametrize(
    ("shape", "message"), [((4, 5, 5), "holds 1 or 3 byte"), ((1, 2, 70000), "too large")]
)
def test_what_a_jpeg_cannot_hold_is_refused(shape, message, protolint):
    np.savez("arrays.npz", x=np.ones((1, *shape), np.uint8), y=[0])
    assert message in protolint("dataset", "arrays.npz", "new", "--encode", "jpg", status=1)


def test_a_database_is_never_replaced(protolint):
    before = values_of("floats")
    assert "floats exists" in protolint(*FROM_LIST, "floats", status=1)
    assert values_of("floats") == before


def test_the_working_directory_is_no_name_for_a_database(protolint):
    assert ". exists" in protolint(*FROM_LIST, ".", status=1)


def class_folders(parent, *names):
    for name, image in zip(names, PIXELS, strict=False):
        Path(parent, name).mkdir(parents=True)
        Path(parent, name, "0.png").write_bytes(samples.png(image))
    return parent


def test_folders_named_by_numbers_are_in_numeric_order(protolint):
    protolint("dataset", class_folders("digits", "10", "2", "1"), "new")
    assert Path("new_classes.txt").read_text().split() == ["1", "2", "10"]


def test_hidden_folders_are_passed_over_and_other_files_are_mentioned(protolint):
    class_folders("photos", "ant", "bee", "ant/.ipynb_checkpoints")
    Path("photos/bee/1.heic").touch()
    printed = protolint("dataset", "photos", "new")
    assert "Wrote 2 records" in printed
    assert "left out 1 file with no image extension, such as photos/bee/1.heic" in printed


def test_sigterm_leaves_nothing_behind(protolint, monkeypatch):
    before = set(Path().iterdir())
    advance = "protolint.runtime.commands.progress.Bar.advance"
    monkeypatch.setattr(advance, lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        protolint(*FROM_LIST, "new")
    assert set(Path().iterdir()) == before


def test_a_second_set_takes_its_labels_from_the_first(protolint):
    protolint("dataset", class_folders("train", "ant", "bee", "cat"), "train_db")
    same = "--classes", "train_db_classes.txt", "--no-shuffle"
    protolint("dataset", class_folders("val", "ant", "cat"), "val_db", *same)
    assert contents_of("val_db")[1] == [0, 2]
    printed = protolint("dataset", class_folders("more", "dog"), "more_db", *same, status=1)
    assert "dog has no line in train_db_classes.txt" in printed


@pytest.mark.parametrize(("good", "bad"), [(b"}", b"("), (b"|u1", b",u1"), (b"(7,", b"([],")])
def test_a_damaged_npy_header_is_named(good, bad, protolint):
    np.save("x.npy", PIXELS)
    Path("bad.npy").write_bytes(Path("x.npy").read_bytes().replace(good, bad, 1))
    assert "bad.npy is truncated" in protolint("dataset", "bad.npy", "x.npy", "new", status=1)
