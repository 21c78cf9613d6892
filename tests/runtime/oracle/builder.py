"""Writes a net a layer at a time, and keeps what `play` must know to run it."""

import random
from itertools import pairwise

NORMAL = ("normal",)
POSITIVE = ("uniform", 0.2, 2)


def integers(stop, start=0):
    return ("integers", start, stop)


def render(fields):
    """Prototxt for a dict: None is left out, a list repeats, and capitals are an enum."""
    words = []
    for name, values in fields.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, dict):
                words.append(f"{name} {{ {render(value)} }}")
            elif isinstance(value, str) and (name == "type" or not value.isupper()):
                words.append(f'{name}: "{value}"')
            elif value is not None:
                words.append(f"{name}: {str(value).lower() if isinstance(value, bool) else value}")
    return " ".join(words)


class Builder(random.Random):
    """A seeded source of choices, and the net made from them.

    The same seed with another `batch` or `growth` gives the same layers on inputs of other
    sizes: that is how a case reshapes between passes.
    """

    def __init__(self, seed=0, batch=2, growth=0):
        super().__init__(seed)
        self.batch = batch
        self.growth = growth
        self.any_size = False  # No weight's shape may depend on the image's size.
        self.resizable = True  # Caffe can follow a change of size between passes.
        self.phase = "TRAIN"
        self.backward = True
        self.force_backward = True
        self.shapes = {}
        self.inputs = {}
        self.layers = []
        self.blobs = []  # Those whose values are compared.
        self.differentiated = []  # Those whose gradients are compared.
        self.seeded = []  # The outputs that are given a random gradient.
        self.positive = []  # The layers whose parameters must be positive.

    def maybe(self, *choices):
        """One of the choices, or half the time None, which leaves a field at its default."""
        return self.choice(choices) if self.random() < 0.5 else None

    def chance(self, probability):
        return self.random() < probability

    def axis(self, rank, first=0):
        """An axis and a spelling of it, which may count from the end."""
        axis = self.randrange(first, rank)
        return axis, self.choice([axis, axis - rank])

    def shape(self, *ranks, smallest=1):
        rank = self.choice(ranks or (1, 2, 3, 4, 4, 4, 4, 5))
        return [self.batch] + [self.randint(smallest, 6) for _ in range(rank - 1)]

    def image(self, channels=None, smallest=1, largest=9):
        sides = [self.randint(smallest, largest) + self.growth for _ in range(2)]
        return [self.batch, channels or self.randint(1, 6), *sides]

    def input(self, shape, values=NORMAL, differentiated=True, name=None):
        name = name or f"in{len(self.shapes)}"
        self.shapes[name] = list(shape)
        self.inputs[name] = values
        if differentiated:
            self.differentiated.append(name)
        return name

    def labels(self, shape, classes, start=0):
        return self.input(shape, integers(classes, start), differentiated=False)

    def add(self, type, bottoms, tops=1, **fields):
        """Add a layer. `tops` is a count or the names; returns the name, or a list if not one."""
        name = f"{type.lower()}{len(self.layers)}"
        bottoms = [bottoms] if isinstance(bottoms, str) else list(bottoms)
        if isinstance(tops, int):
            tops = [name + "'" * index for index in range(tops)]
        self.layers.append({"name": name, "type": type, "bottom": bottoms, "top": tops, **fields})
        self.blobs += [top for top in tops if top not in self.blobs]
        self.seeded = [blob for blob in self.seeded if blob not in bottoms]
        if not type.endswith("Loss") and not fields.get("loss_weight"):
            self.seeded += tops
        elif not type.endswith("Loss"):
            self.resizable = False  # Caffe keeps the weight in the top's diff, and would lose it.
        if type == "BatchNorm":
            self.positive.append(name)
        return tops[0] if len(tops) == 1 else tops

    def pauses(self):
        """Neighbours with a blob that only they use, so that Caffe puts no Split between them."""
        for index, (before, after) in enumerate(pairwise(self.layers)):
            top = before["top"][:1]
            if before["type"] in ("Convolution", "Pooling") and after["bottom"] == top:
                shared = any(top[0] in layer["bottom"] for layer in self.layers[index + 2 :])
                if "loss_weight" not in before and (after["top"] == top or not shared):
                    yield before["name"], after["name"]

    def text(self):
        shapes = [{"dim": shape} for shape in self.shapes.values()]
        source = {"name": "input", "type": "Input", "top": list(self.shapes)}
        layers = [{**source, "input_param": {"shape": shapes}}] * bool(shapes) + self.layers
        forced = "force_backward: true\n" * (self.backward and self.force_backward)
        return forced + "".join(render({"layer": layer}) + "\n" for layer in layers)

    def case(self, name="", seed=0, passes=None, solver="", **handling):
        return {
            "name": name,
            "seed": seed,
            "net": self.text(),
            "phase": self.phase,
            "solver": solver,
            "inputs": self.inputs,
            "passes": passes or [self.shapes],
            "positive": self.positive,
            "watched": self.blobs,
            "backward": self.backward,
            "seeded": self.seeded,
            "differentiated": self.differentiated if self.force_backward else [],
            "edits_weights": False,  # New weights before each pass.
            "holds_arrays": False,  # Use the arrays that were handed out before the first pass.
            "pause": None,  # Two layers, between which the passes stop for an edit of a blob.
            **handling,
        }


def single_layer(type, *shapes, tops=1, **fields):
    """The case of one layer on normally distributed bottoms."""
    net = Builder()
    net.add(type, [net.input(shape) for shape in shapes], tops, **fields)
    return net.case(type)
