"""A seeded generator of nets across all layer types, half of them mutated.

A net grows one layer at a time. protolint tells it the shapes so far, and some of the layers that
protolint rejects are kept too, so that Caffe gets to judge mistakes in both directions.
"""

from copy import deepcopy
from random import Random

from protolint.document import load
from protolint.graph.build import build_graph
from protolint.graph.model import State
from protolint.options import Options
from protolint.runtime.data.probe import probe_shapes
from protolint.source import Source
from tests.graph.generator.proposals import PROPOSALS, Word, fields, shape_block

_SOURCES = ["Data", "ImageData", "WindowData", "MemoryData", "HDF5Data", "Parameter", "DummyData"]
_RARE = ["Clip", "Swish"]  # Caffe 1.0 cannot judge them.
_COMMON = ["Convolution", "Convolution", "Deconvolution", "Pooling", "Pooling", "InnerProduct"]
_TYPES = 4 * [*sorted(PROPOSALS.keys() - _RARE), *_COMMON, "Concat", "Reshape"] + _RARE


def render(block):
    def value(item):
        if isinstance(item, list):
            return f" {{ {render(item)} }}"
        if isinstance(item, bool):
            return f": {str(item).lower()}"
        return f': "{item}"' if type(item) is str else f": {item}"

    return " ".join(name + value(item) for name, item in block)


def generate(seed):
    """A net and the state to load it in. The data sets must be in the working directory."""
    net = Net(seed)
    state = State(net.pick("TRAIN", "TEST"), frozenset(["a"] * net.flag()), net.between(0, 1))
    net.grow(net.pick(*_SOURCES, *["Input"] * 10))
    for _ in range(net.between(1, 6)):
        if not net.grow(net.choice(_TYPES)):
            break
    for _ in range(net.pick(0, 0, 0, 1, 1, 2)):
        net.choice(_MUTATIONS)(net, net.choice(net.layers))
    header = "force_backward: true\n" * (net.random() < 0.03)
    return header + net.text(), state


class Net(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.layers = []
        self.shapes = {}

    def pick(self, *choices):
        return self.choice(choices)

    def word(self, *choices):
        return Word(self.choice(choices))

    def between(self, low, high):
        return self.randint(low, high)

    def flag(self):
        return self.random() < 0.5

    def maybe(self, value, chance=0.5):
        return value if self.random() < chance else None

    def axis(self, shape, chance=0.5):
        return self.maybe(self.between(-len(shape), max(len(shape) - 1, 0)), chance)

    def shape(self):
        rank = self.pick(0, 1, 2, 2, 3, 3, 5, *[4] * 12)
        return tuple(self.between(1, 4 if axis < 2 else 12) for axis in range(rank))

    def blob(self, shape):
        """The name of a blob of this shape, or now and then of another."""
        if self.shapes and self.random() < 0.08:
            return self.choice(sorted(self.shapes))
        known = sorted(name for name in self.shapes if self.shapes[name] == shape)
        if known and self.random() < 0.8:
            return self.choice(known)
        name = f"in{len(self.layers)}"
        block = fields(shape=shape_block(shape))
        self.layers.append(fields(name=name, type="Input", top=name, input_param=block))
        return name

    def text(self):
        return "".join(render([("layer", layer)]) + "\n" for layer in self.layers)

    def grow(self, kind):
        """Add a layer of a type. False if the net is no longer sound."""
        before = len(self.layers)
        for _ in range(6):
            self.layers.append(self._propose(kind))
            options = Options(dialect="bvlc", probe=probe_shapes)
            document = load(Source("net.prototxt", self.text()), options, "net")
            graph = build_graph(document, State(), options)
            known = all(shape is not None and None not in shape for shape in graph.blobs.values())
            if known and not (document.findings or graph.findings):
                self.shapes = graph.blobs
                return True
            if not before or self.random() < 0.04:
                return False
            del self.layers[before:]
        return True

    def _propose(self, kind):
        names = list(self.shapes) or ["none"]
        x = names[-1] if self.flag() else self.choice(names)
        bottoms, tops, blocks = PROPOSALS[kind](self, kind, x, self.shapes.get(x, ()))
        name = f"l{len(self.layers)}"
        if isinstance(tops, int):
            tops = [name + "abc"[index] * (tops > 1) for index in range(tops)]
        if bottoms and tops and self.random() < 0.12:
            tops[0] = bottoms[0]
        layer = fields(name=name, type=kind, bottom=tuple(bottoms), top=tuple(tops)) + blocks
        if self.random() < 0.08:
            self.pick(_add_params, _add_loss_weights, _add_propagate_down)(self, layer)
        return layer


def _places(block, wanted):
    """Each (block, index) at any depth whose field and value `wanted` accepts."""
    for index, (name, value) in enumerate(block):
        if wanted(name, value):
            yield block, index
        if isinstance(value, list):
            yield from _places(value, wanted)


def _edits(wanted):
    def mutation_from(edit):
        def mutate(net, layer):
            if places := list(_places(layer, wanted)):
                edit(net, *net.choice(places))

        return mutate

    return mutation_from


def _count(layer, field):
    return sum(name == field for name, _ in layer)


@_edits(lambda name, value: type(value) in (int, float))
def _change_number(net, block, index):
    name, old = block[index]
    block[index] = name, net.pick(0, -1, old + 1, old + 1, old - 1, old * 2, -old, 13, 2**31 - 1)


@_edits(lambda name, value: True)
def _drop_field(net, block, index):
    del block[index]


@_edits(lambda name, value: True)
def _repeat_field(net, block, index):
    block.insert(index, deepcopy(block[index]))


@_edits(lambda name, value: name in ("bottom", "top"))
def _rename_blob(net, block, index):
    block[index] = block[index][0], net.choice([*net.shapes, "nowhere"])


@_edits(lambda name, value: name == "type")
def _change_type(net, block, index):
    block[index] = "type", net.choice(_TYPES)


@_edits(lambda name, value: name in ("convolution_param", "pooling_param"))
def _add_window_field(net, block, index):
    name = net.pick("kernel", "stride", "pad") + net.pick("_h", "_w")
    block[index][1].append((net.pick(name, "stride", "pad", "kernel_size"), net.between(0, 3)))


def _add_params(net, layer):
    for _ in range(net.between(1, 3)):
        param = fields(
            name=net.maybe(net.pick("w", "v"), 0.4),
            lr_mult=net.maybe(net.pick(0, 0, 1, 2)),
            decay_mult=net.maybe(net.pick(0, 1), 0.3),
            share_mode=net.maybe(Word("PERMISSIVE"), 0.2),
        )
        layer.append(("param", param))


def _add_loss_weights(net, layer):
    count = _count(layer, "top") + net.pick(0, 0, 0, 1, -1)
    layer += [("loss_weight", net.pick(0, 1, 0.5)) for _ in range(count)]


def _add_propagate_down(net, layer):
    count = _count(layer, "bottom") + net.pick(0, 0, 0, 1, -1)
    layer += [("propagate_down", net.flag()) for _ in range(count)]


def _add_rules(net, layer):
    for _ in range(net.pick(1, 1, 2)):
        rule = fields(
            phase=net.maybe(net.word("TRAIN", "TEST")),
            stage=net.maybe("a", 0.3),
            not_stage=net.maybe("a", 0.2),
            min_level=net.maybe(1, 0.2),
            max_level=net.maybe(0, 0.2),
        )
        layer.append((net.pick("include", "exclude"), rule))


def _move_layer(net, layer):
    net.layers.remove(layer)
    net.layers.insert(net.between(0, len(net.layers)), layer)


def _twin_layer(net, layer):
    """A second layer like it, which shares its first parameter."""
    layer.append(("param", fields(name="tied", lr_mult=net.maybe(net.pick(0, 1)))))
    twin = [
        (name, value + "2" if name in ("name", "top") else deepcopy(value)) for name, value in layer
    ]
    net.layers.append(twin)
    net.pick(_change_number, _drop_field, _add_rules)(net, twin)


_MUTATIONS = [
    *[_change_number] * 6,
    *[_drop_field, _rename_blob] * 2,
    _repeat_field,
    _change_type,
    _add_window_field,
    _add_params,
    _add_loss_weights,
    _add_propagate_down,
    _add_rules,
    _move_layer,
    _twin_layer,
]
