import multiprocessing
import os
import threading
import tracemalloc
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import protolint.runtime as caffe
from protolint.errors import ProtolintError
from protolint.runtime.data import hdf5_feed, images
from protolint.runtime.data.lmdb_reader import LmdbReader
from tests.runtime.training import samples
from tests.runtime.training.record import RECORDED
from tests.runtime.training.samples import LIST, PIXELS, ROWS, data_net, lmdb_net


def open_net(text, phase=caffe.TEST, path="net.prototxt", **options):
    if 'source: "level"' in text:
        pytest.importorskip("plyvel")
    Path(path).write_text(text)
    return caffe.Net(path, phase, **options)


def read(net, batches, top="label"):
    return np.concatenate([net.forward()[top].copy() for _ in range(batches)])


@pytest.mark.parametrize("name", samples.DATA_NETS)
def test_batches_equal_caffes(name, recorded):
    net = open_net(samples.DATA_NETS[name])
    for number in range(samples.DATA_BATCHES):
        for top, values in net.forward().items():
            np.testing.assert_array_equal(values, recorded[f"{name}/{number}/{top}"], strict=True)


@pytest.mark.parametrize("name", samples.RANDOM_NETS)
def test_random_crops_and_mirrors_are_those_that_caffe_draws_from(name, recorded):
    net = open_net(samples.RANDOM_NETS[name], caffe.TRAIN, seed=1)
    drawn = read(net, samples.DATA_BATCHES, "data")
    np.testing.assert_array_equal(np.unique(drawn, axis=0), recorded[name])


RANDOM_SOURCES = {
    "lmdb": lambda n: lmdb_net(transform="crop_size: 3 mirror: true", batch=n),
    "leveldb": lambda n: data_net("Data", 'source: "level"', "mirror: true", n),
    "list": lambda n: data_net(
        "ImageData", f"{LIST} shuffle: true rand_skip: 5", "crop_size: 2", n
    ),
    "hdf5": lambda n: data_net("HDF5Data", 'source: "hdf5.txt" shuffle: true', batch=n),
}


@pytest.mark.parametrize("source", RANDOM_SOURCES)
def test_a_batch_follows_from_its_number_and_the_seed(source):
    text = RANDOM_SOURCES[source](4)
    unbroken = read(open_net(text, caffe.TRAIN, seed=3), 12, "data")
    resumed = open_net(text, caffe.TRAIN, seed=3)
    for passes in (9, 2):
        resumed.seek(passes)
        np.testing.assert_array_equal(read(resumed, 3, "data"), unbroken[4 * passes :][:12])
    assert not np.array_equal(read(open_net(text, caffe.TRAIN, seed=4), 12, "data"), unbroken)


@pytest.mark.parametrize("source", RANDOM_SOURCES)
def test_ranks_share_out_the_doubled_batch(source):
    whole = read(open_net(RANDOM_SOURCES[source](6), caffe.TRAIN, seed=3), 6, "data")
    for rank in (0, 1):
        net = open_net(RANDOM_SOURCES[source](3), caffe.TRAIN, seed=3, rank=rank, ranks=2)
        np.testing.assert_array_equal(read(net, 6, "data"), whole[rank::2])


def test_shuffling_visits_every_image_once_an_epoch():
    epochs = read(open_net(data_net("ImageData", f"{LIST} shuffle: true"), seed=1), 7).reshape(3, 7)
    assert (np.sort(epochs) == np.arange(7)).all()
    assert len(np.unique(epochs, axis=0)) == 3


@pytest.mark.parametrize("shuffle", ["true", "false"])
@pytest.mark.parametrize("block_values", [100, 1 << 20])
@pytest.mark.parametrize("storage", [{"dtype": ">f8"}, {"chunks": True}, {"compression": "gzip"}])
def test_hdf5_rows_come_once_an_epoch(shuffle, block_values, storage, monkeypatch):
    with h5py.File("second.h5", "w", userblock_size=512) as file:
        file.create_dataset("data", data=ROWS[10:], **storage)
        file.create_dataset("label", data=samples.LABELS[10:], **storage)
    monkeypatch.setattr(hdf5_feed, "_BLOCK_VALUES", block_values)
    text = data_net("HDF5Data", f'source: "hdf5.txt" shuffle: {shuffle}', batch=4)
    for epoch in read(open_net(text, seed=1), 12, "data").reshape(2, *ROWS.shape):
        np.testing.assert_array_equal(np.unique(epoch, axis=0), np.unique(ROWS, axis=0))
        assert np.array_equal(epoch, ROWS) == (shuffle == "false")


@pytest.mark.parametrize("threads", [1, 2])
def test_images_are_decoded_on_no_more_threads_than_the_net_has(threads, monkeypatch):
    decode, names = images.decode_image, set()
    Path("pictures/0.png").write_bytes(samples.png(np.zeros((3, 128, 128), np.uint8)))
    Path("list.txt").write_text("0.png 0\n")
    net = open_net(data_net("ImageData", LIST, batch=8), threads=threads)

    def watched(*arguments):
        names.add(threading.current_thread().name)
        return decode(*arguments)

    monkeypatch.setattr(images, "decode_image", watched)
    net.forward()
    decoders = [name for name in set(names) if name.startswith("protolint-decode")]
    assert len(decoders) <= threads
    assert bool(decoders) == (threads > 1)


def test_memory_does_not_grow_with_the_database():
    samples.write_lmdb("large", [samples.raw(np.zeros((3, 128, 128), np.uint8), 0)] * 400)
    net = open_net(lmdb_net("large", "crop_size: 8", batch=4))
    tracemalloc.start()
    read(net, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("large/data.mdb").stat().st_size / 10


@given(
    sizes=st.lists(st.sampled_from([0, 1, 900, 2100, 4080, 9000]), max_size=600), start=st.data()
)
def test_the_lmdb_reader_agrees_with_the_library(sizes, start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lmdb")
    with lmdb.open(str(folder), sync=False) as database:
        with database.begin(write=True) as batch:
            batch.put(b"last", b"one")
            for index, size in enumerate(sizes):
                batch.put(b"%d" % (index * 7919 % 1009) * 60, os.urandom(size))
        with database.begin(write=True) as batch:
            batch.delete(b"0" * 60)
        with database.begin() as batch:
            expected = list(batch.cursor())
    first = start.draw(st.integers(0, len(expected)))
    assert list(LmdbReader(folder).records(first)) == expected[first:]


def test_a_database_that_caffe_wrote_is_read():
    net = open_net(lmdb_net(RECORDED.as_posix(), batch=7))
    np.testing.assert_array_equal(net.forward()["data"], PIXELS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_on():
    net = open_net(lmdb_net(batch=1))
    read(net, 1)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(read(net, 5).tolist()), daemon=True).start()
    assert results.get(timeout=60) == read(net, 5).tolist() == [1, 2, 3, 4, 5]


def test_databases_are_neither_locked_nor_changed():
    pytest.importorskip("plyvel")
    before = {file: file.read_bytes() for file in Path("level").iterdir()}
    nets = [open_net(data_net("Data", 'source: "level"')) for _ in range(2)]
    with lmdb.open("raw"):
        nets.append(open_net(lmdb_net()))
        assert [read(net, 1).tolist() for net in nets] == [[0, 1, 2]] * 3
    assert {file: file.read_bytes() for file in Path("level").iterdir()} == before


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("raw/data.mdb", "raw"),
        ("encoded/data.mdb", "force-gray"),
        ("first.h5", "hdf5"),
        ("mean.binaryproto", "mean-file"),
        ("windows.txt", "context"),
    ],
)
def test_a_damaged_source_gives_a_message_or_batches(file, name):
    @given(samples.damaged(Path(file).read_bytes()))
    def load(content):
        Path(file).write_bytes(content)
        try:
            assert len(read(open_net(samples.DATA_NETS[name]), 3)) >= 9
        except ProtolintError as error:
            assert file.split("/")[0] in str(error)

    load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lmdb_net("absent"), "cannot find the database `absent`"),
        (lmdb_net("pictures"), "pictures is not a database"),
        (data_net("Data", 'source: "raw"'), "write `backend: LMDB`"),
        (lmdb_net("empty"), "the database empty is empty"),
        (lmdb_net("short"), "the record `00000001` of short is damaged: it holds 89 values"),
        (lmdb_net("mixed"), r"`00000001` of mixed has the shape \(3, 5, 4\)"),
        (lmdb_net(transform="crop_size: 6"), "`crop_size` 6 is larger than the images"),
        (lmdb_net(transform="mean_value: [1, 2]"), "`mean_value` is given 2 times"),
        (lmdb_net("mixed", samples.MEAN_FILE), "but the mean in mean.binaryproto has"),
        (lmdb_net(transform='mean_file: "list.txt"'), "the mean file list.txt"),
        (data_net("HDF5Data", 'source: "list.txt"'), "list.txt:1: cannot find the HDF5 file"),
        (samples.DATA_NETS["hdf5"].replace('"label"', '"y"'), "no dataset `y`; it holds `data`"),
    ],
)
def test_mistakes_are_named(text, message):
    samples.write_lmdb("empty", [])
    short = samples.Datum(channels=3, height=6, width=5, data=bytes(89))
    samples.write_lmdb("short", [samples.raw(PIXELS[0], 0), short.SerializeToString()])
    with pytest.raises(ProtolintError, match=message):
        open_net(text).forward()


def test_a_list_may_be_untidy():
    Path("pictures/1.png").rename("pictures/写真 one.png")
    Path("list.txt").write_text("\ufeff0.png\t0\r\n\r\n  写真 one.png   1 \r\n2.png 2.0", "utf-8")
    tops = open_net(data_net("ImageData", LIST)).forward()
    np.testing.assert_array_equal(tops["data"], PIXELS[:3])
    assert tops["label"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0.png 0\n\n1.png cat\n", "list.txt:3: the label `cat` is not a whole number"),
        (b"0.png 0\n1.png\n", "list.txt:2: this line has no label"),
        (b"0.png 0\n9.png 1\n", "list.txt:2: `pictures/9.png` cannot be read"),
        (b"0.png 0\n../hdf5.txt 1\n", "list.txt:2: .* is not an image"),
        ("0.png 0\n".encode("utf-16"), "list.txt:1: the list is in UTF-16"),
        (b"\n", "list.txt is empty"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(content, message):
    Path("list.txt").write_bytes(content)
    with pytest.raises(ProtolintError, match=message):
        open_net(data_net("ImageData", LIST)).forward()


@pytest.mark.parametrize("name", ["mean-file", "images", "hdf5", "warp"])
def test_paths_are_also_found_from_the_nets_folder(name, recorded, monkeypatch, caplog):
    path = Path("net.prototxt").absolute()
    monkeypatch.chdir("..")
    tops = open_net(samples.DATA_NETS[name], path=path).forward()
    np.testing.assert_array_equal(tops["data"], recorded[f"{name}/0/data"])
    assert "is not in the working directory; using" in caplog.text


def test_memory_data_cycles_through_live_arrays():
    net = open_net("""layer { name: "memory" type: "MemoryData" top: "data" top: "label"
        memory_data_param { batch_size: 12 channels: 2 height: 4 width: 4 } }""")
    with pytest.raises(ProtolintError, match="set_input_arrays"):
        net.forward()
    with pytest.raises(ProtolintError, match="multiple of 12"):
        net.set_input_arrays(ROWS[:5], samples.LABELS[:5])
    labels = np.arange(24, dtype=np.float32)
    net.set_input_arrays(ROWS, labels)
    np.testing.assert_array_equal(read(net, 2, "data"), ROWS)
    labels[0] = 99
    assert read(net, 1).ravel().tolist() == [99, *range(1, 12)]


def test_dummy_data_refills_only_what_is_random():
    net = open_net("""layer { name: "dummy" type: "DummyData" top: "noise" top: "label"
        dummy_data_param { shape { dim: 4 } data_filler { type: "gaussian" }
                           data_filler { value: 3 } } }""")
    assert net.blobs["label"].data.tolist() == [3] * 4
    net.blobs["label"].data[0] = 1
    assert len(set(read(net, 2, "noise"))) == 8
    assert read(net, 1).tolist() == [1, 3, 3, 3]


def test_hdf5_output_keeps_every_batch():
    output = """layer { name: "out" type: "HDF5Output" bottom: "data" bottom: "label"
        hdf5_output_param { file_name: "out/rows.h5" } }"""
    net = open_net(lmdb_net() + output)
    net.forward()
    net.forward()
    with h5py.File("out/rows.h5") as file:
        np.testing.assert_array_equal(file["data"], PIXELS[:6])
        np.testing.assert_array_equal(file["label"], np.arange(6).reshape(6, 1, 1, 1))
