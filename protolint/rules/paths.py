"""Paths that cannot lead to what a layer needs. Only their names are looked at."""

import re
from collections.abc import Iterator

from protolint.analysis import Analysis
from protolint.findings import Finding, Label, Severity
from protolint.graph.model import Graph, Layer
from protolint.layers.base import Spec
from protolint.layers.data import Data, HDF5Data, ImageSource
from protolint.rules.base import graph_rule, once_each, rule, solver_rule
from protolint.rules.queries import layers_of, train_test_pairs
from protolint.schema.fixes import set_field, unsafe
from protolint.schema.message import Message
from protolint.schema.mistakes import BACKSLASH_HELP
from protolint.wording import quoted

# By block and field: the endings that it cannot read, and what it wants instead.
_WANTED = {
    ("hdf5_data_param", "source"): ((".h5", ".hdf5"), "a text file with a list of HDF5 files"),
    ("data_param", "source"): ((".mdb", ".txt", ".h5"), "the folder of an LMDB or a LevelDB"),
    ("image_data_param", "source"): (
        (".jpg", ".png", "_lmdb", "/"),
        "a text file with a list of images and their labels",
    ),
    ("transform_param", "mean_file"): ((".npy", ".mat", ".jpg", ".png"), "a .binaryproto file"),
}


@graph_rule("W805", "wrong-backend", Severity.WARNING)
def wrong_backend(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A Data layer's `source` is named like an LMDB, but is opened as a LevelDB.

    The default `backend` is LEVELDB, and Caffe aborts when it cannot open the source as that.
    Only the name is looked at.

    ```diff
      layer { name: "in" type: "Data" top: "data" top: "label"
    -   data_param { source: "train_lmdb" batch_size: 64 } }
    +   data_param { source: "train_lmdb" batch_size: 64 backend: LMDB } }
    ```
    """
    for layer, spec in layers_of(graph, Data):
        name = spec.source.rstrip("/").rpartition("/")[2].upper()
        if "LMDB" in name and spec.backend == "LEVELDB":
            block = layer.message.data_param
            yield Finding(
                f"{layer.title} opens {quoted(spec.source)} as a LevelDB"
                f"{'' if 'backend' in block else ', the default `backend`'}",
                block.where("backend" if "backend" in block else "source"),
                help="set `backend: LMDB`",
                fix=unsafe("Set `backend: LMDB`", [set_field(block, "backend", "LMDB")]),
            )


@graph_rule("W806", "unreadable-path", Severity.WARNING)
def unreadable_path(graph: Graph, analysis: Analysis) -> Iterator[Finding]:
    """A `source` or `mean_file` names a kind of file that the layer cannot read.

    HDF5Data and ImageData want a text file that lists the data, Data wants a database's folder,
    and a mean is a `.binaryproto`. In a Windows path, `\\t` or `\\n` turns into a control
    character. Caffe aborts on each of these, unless the name is misleading.

    ```diff
      layer { name: "in" type: "HDF5Data" top: "data" top: "label"
    -   hdf5_data_param { source: "train.h5" batch_size: 64 } }
    +   hdf5_data_param { source: "train_h5_list.txt" batch_size: 64 } }
    ```
    """
    sources: list[tuple[Layer, Spec]] = [
        *layers_of(graph, ImageSource),
        *layers_of(graph, HDF5Data),
    ]
    for layer, spec in sources:
        for (name, field), (endings, wanted) in _WANTED.items():
            if spec.fork or name not in spec.blocks:
                continue
            block = getattr(layer.message, name)
            path = getattr(block, field)
            if path.lower().endswith(endings):
                message = f"the `{field}` of {layer.title} must be {wanted}, not {quoted(path)}"
                yield Finding(message, block.where(field))
            else:
                yield from _escapes(block, field)


@solver_rule("S110", "unusable-solver-path", Severity.WARNING)
def unusable_solver_path(solver: Message, analysis: Analysis) -> Iterator[Finding]:
    """A solver's `weights` or `snapshot_prefix` is not the path that it should be.

    `weights` takes a `.caffemodel`; a `.solverstate` is for resuming, with `--snapshot`. In a
    Windows path, `\\t` or `\\n` turns into a control character.

    ```diff
      net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 1000
    - weights: "lenet_iter_500.solverstate"
    + weights: "lenet_iter_500.caffemodel"
    ```
    """
    yield from _escapes(solver, "snapshot_prefix")
    for index, path in enumerate(solver.weights):
        if ".solverstate" in path:
            yield Finding(
                f"{quoted(path)} is a solver's state, and holds no weights",
                solver.where("weights", index),
                help="name the `.caffemodel`, or resume with `--snapshot FILE.solverstate`",
            )


def _escapes(block: Message, field: str) -> Iterator[Finding]:
    if any(character < " " for character in getattr(block, field)):
        span = block.where_value(field)
        message = f"the `{field}` {quoted(span.text)} holds a control character"
        yield Finding(message, span, help=BACKSLASH_HELP)


@rule("W807", "swapped-sources", Severity.WARNING)
def swapped_sources(analysis: Analysis) -> Iterator[Finding]:
    """The net trains on the data that is named for testing, and tests on the training data.

    ```diff
      layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TRAIN }
    -   data_param { source: "test_lmdb" backend: LMDB batch_size: 64 } }
    +   data_param { source: "train_lmdb" backend: LMDB batch_size: 64 } }
      layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TEST }
    -   data_param { source: "train_lmdb" backend: LMDB batch_size: 100 } }
    +   data_param { source: "test_lmdb" backend: LMDB batch_size: 100 } }
      ...
    ```
    """
    return once_each(_swapped(train, test) for train, test in train_test_pairs(analysis))


def _swapped(train: Graph, test: Graph) -> Iterator[Finding]:
    trained, tested = _source_named(train, {"test", "val"}), _source_named(test, {"train"})
    if trained and tested:
        yield Finding(
            f"the net trains on {quoted(trained.source)} and tests on {quoted(tested.source)}",
            trained.where("source"),
            help="swap the two `source` values, or the two phases",
            related=(Label(tested.where("source"), "the TEST phase's data"),),
        )


def _source_named(graph: Graph, words: set[str]) -> Message | None:
    """The block of the first data layer, if its file's name has only these words for a split."""
    for layer in graph.layers[:1]:
        if isinstance(layer.spec, ImageSource | HDF5Data):
            block: Message = getattr(layer.message, layer.spec.blocks[0])
            name = getattr(block, "source", "").rstrip("/").rpartition("/")[2].lower()
            found = set(re.findall("[a-z]+", name)) & {"train", "test", "val"}
            return block if found and found <= words else None
    return None
