"""Pairs the layers of a deploy net with those of the net that it was trained as.

Weights go by name, so names anchor the layers that have them. The others are paired by where they
stand: from each anchor, both nets are followed upstream to the next anchor or junction. What only
training needs (data, losses, side branches) is upstream of no anchor, and so is never met.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import count
from typing import NamedTuple

from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.dims import shapes_differ

# In TEST these leave the values as they are.
_TRANSPARENT = ("Dropout", "Split", "Flatten", "Reshape")


class _Chain(NamedTuple):
    """How a bottom is made: an origin, and the layers with one bottom and top that follow it."""

    origin: Blob
    steps: list[Layer]


class Rewiring(NamedTuple):
    layer: Layer
    bottom: int
    origin: Layer
    trained: Layer  # The layer's counterpart.
    trained_origin: Layer


class _Place(NamedTuple):
    kind: str
    anchor: str  # The name of the nearest one upstream.
    depth: int  # The layers with weights in between.


class Pairing:
    def __init__(self, deploy: Graph, train: Graph) -> None:
        self.pairs: dict[Layer, Layer] = {}  # From the deploy net to the training net.
        self.extra: dict[Layer, None] = {}  # Of the deploy net.
        self.missing: dict[Layer, Layer] = {}  # Of the training net, with the layer it should feed.
        self.rewired: dict[tuple[Layer, Layer], Rewiring] = {}  # By origin and its reader.
        self.resized: dict[Blob, Blob] = {}  # Inputs, with those of the training net.
        self._queue: deque[tuple[Layer, Layer]] = deque()
        trained = _by_name(train)
        self._namesakes = {
            layer: trained[key] for key, layer in _by_name(deploy).items() if key in trained
        }
        for layer, namesake in self._namesakes.items():
            if (layer.params or namesake.params) and layer.bottoms:
                self._pair(layer, namesake)
        self._anchors = {*self.pairs, *self.pairs.values()}
        self._follow()
        self._pair_heads(deploy, train)

    def _pair(self, layer: Layer, trained: Layer) -> None:
        if layer not in self.pairs:
            self.pairs[layer] = trained
            self._queue.append((layer, trained))

    def _pair_heads(self, deploy: Graph, train: Graph) -> None:
        """The layers after the last anchor, from the outputs back."""
        losses = [layer for layer in train.layers if layer.type == "SoftmaxWithLoss" and layer.spec]
        outputs = {blob.producer for blob in deploy.outputs}
        taken = set(self.pairs.values())
        places = self._places(deploy)
        unpaired: dict[_Place, list[Layer]] = {}
        for layer, place in self._places(train).items():
            if layer not in taken:
                unpaired.setdefault(place, []).append(layer)
        for layer in reversed(deploy.layers):
            if layer in self.pairs or layer in self.extra or not layer.bottoms:
                continue
            namesake = self._namesakes.get(layer)
            if layer.params:
                if rivals := unpaired.get(places[layer]):
                    alike = (rival for rival in rivals if rival.param_shapes == layer.param_shapes)
                    rivals.remove(trained := next(alike, rivals[-1]))
                    self._pair(layer, trained)
            elif namesake and namesake.type == layer.type and not layer.is_opaque:
                self._pair(layer, namesake)
            elif layer.type == "Softmax" and losses and layer in outputs:
                self._compare_with_loss(layer, losses)
            self._follow()
        self.extra |= {layer: None for layer in deploy.layers if layer.params and layer.bottoms}
        self.extra = {layer: None for layer in self.extra if layer not in self.pairs}

    def _compare_with_loss(self, softmax: Layer, losses: list[Layer]) -> None:
        """It should get the scores that a loss got, though it may resize or crop them."""
        chain = self._chain(softmax.bottoms[0])
        origin = chain.origin.producer

        def shares_origin(loss: Layer) -> bool:
            trained = self._chain(loss.bottoms[0]).origin.producer
            return bool(origin and trained and self._corresponds(origin, trained))

        loss = next(filter(shares_origin, losses), losses[-1])
        self._compare(softmax, 0, loss, loss.bottoms[0])
        self._excuse(chain.steps)

    def _excuse(self, steps: list[Layer]) -> None:
        """These may be extra. Any with weights are found again at the end."""
        for step in steps:
            self.extra.pop(step, None)

    def _places(self, graph: Graph) -> dict[Layer, _Place]:
        """Where each layer with weights stands, following first bottoms."""
        after: dict[Layer | None, tuple[str, int]] = {}
        places = {}
        for layer in graph.layers:
            if layer.bottoms:
                anchor, depth = after.get(layer.bottoms[0].producer, ("", 0))
                if layer.params:
                    places[layer] = _Place(plain_type(layer), anchor, depth)
                    depth += 1
                after[layer] = (layer.name, 0) if layer in self._anchors else (anchor, depth)
        return places

    def _follow(self) -> None:
        while self._queue:
            layer, trained = self._queue.popleft()
            if len(layer.bottoms) != len(trained.bottoms) or layer.is_opaque:
                continue
            ours, theirs = self._in_order(layer), self._in_order(trained)
            for index, trained_index in zip(ours, theirs, strict=True):
                self._compare(layer, index, trained, trained.bottoms[trained_index])

    def _in_order(self, layer: Layer) -> list[int]:
        """The indices of the bottoms; sorted by origin where their order makes no difference."""
        indices = list(range(len(layer.bottoms)))
        if layer.type == "Eltwise" and not layer.message.eltwise_param.coeff:
            origins = [self._chain(blob).origin.producer for blob in layer.bottoms]
            names = [
                origin.name if origin in self._anchors and origin else "" for origin in origins
            ]
            indices.sort(key=names.__getitem__)
        return indices

    def _chain(self, blob: Blob) -> _Chain:
        steps = []
        while (layer := blob.producer) and len(layer.bottoms) == 1 and not layer.is_opaque:
            if layer in self._anchors or (len(layer.tops) > 1 and layer.type != "Split"):
                break
            if layer.type not in _TRANSPARENT:
                steps.append(layer)
            blob = layer.bottoms[0]
        return _Chain(blob, steps[::-1])

    def _compare(self, layer: Layer, index: int, trained: Layer, blob: Blob) -> None:
        """Follow a bottom upstream, beside the `blob` that `trained` reads in its place."""
        ours, theirs = self._chain(layer.bottoms[index]), self._chain(blob)
        origin, trained_origin = ours.origin.producer, theirs.origin.producer
        if origin is None or trained_origin is None:
            return
        if not origin.bottoms and not trained_origin.bottoms:
            # A Reshape may have made up for the difference.
            if _differ(ours.origin, theirs.origin) and _differ(layer.bottoms[index], blob):
                self.resized.setdefault(ours.origin, theirs.origin)
        elif self._corresponds(origin, trained_origin):
            self._pair(origin, trained_origin)
        elif self._may_differ(origin, trained_origin):
            if any(step.params for step in ours.steps):
                self._align(ours.steps, theirs.steps, layer, report=False)
            return
        else:
            rewiring = Rewiring(layer, index, origin, trained, trained_origin)
            self.rewired[origin, [*ours.steps, layer][0]] = rewiring
            return
        self._align(ours.steps, theirs.steps, layer, report=True)
        if not origin.bottoms:  # Preprocessing in the net may stand for `transform_param`.
            self._excuse(ours.steps)

    def _corresponds(self, layer: Layer, trained: Layer) -> bool:
        if layer in self.pairs or trained in self._anchors:
            return self.pairs.get(layer) is trained
        namesake = self._namesakes.get(layer, trained)
        return layer.type == trained.type and (namesake is trained or namesake.type != layer.type)

    def _may_differ(self, origin: Layer, trained: Layer) -> bool:
        """Training may make in the net what the deploy net is given, or the reverse."""
        if any(layer.bottoms and layer.is_opaque for layer in (origin, trained)):
            return True
        is_cut = not origin.bottoms or not trained.bottoms
        return is_cut and origin not in self._anchors and trained not in self._anchors

    def _align(self, ours: list[Layer], theirs: list[Layer], fed: Layer, *, report: bool) -> None:
        for tag, start, end, first, last in _edits(ours, theirs):
            added, lost = ours[start:end], theirs[first:last]
            is_swap = len(added) == len(lost) == 1 and not added[0].params and not lost[0].params
            if tag == "equal" or (is_swap and report):
                for layer, trained in zip(added, lost, strict=True):
                    self.pairs.setdefault(layer, trained)
            elif report:
                self.extra |= dict.fromkeys(added)
                self.missing |= dict.fromkeys(lost, [*ours, fed][end])


def _edits(ours: list[Layer], theirs: list[Layer]) -> Sequence[tuple[str, int, int, int, int]]:
    our_types, their_types = list(map(plain_type, ours)), list(map(plain_type, theirs))
    if our_types == their_types:  # Nearly always so, and difflib is slow.
        return [("equal", 0, len(ours), 0, len(theirs))]
    return SequenceMatcher(None, our_types, their_types).get_opcodes()


def _by_name(graph: Graph) -> dict[tuple[str, int], Layer]:
    """Names may repeat, so each comes with the number of its earlier uses."""
    uses: defaultdict[str, Iterator[int]] = defaultdict(count)
    return {(layer.name, next(uses[layer.name])): layer for layer in graph.layers if layer.name}


def plain_type(layer: Layer) -> str:
    """Its type, with the faster spellings of a convolution taken for one."""
    return "Convolution" if "Depthwise" in layer.type else layer.type


def _differ(blob: Blob, trained: Blob) -> bool:
    """Whether one item has another size. A blob of another rank is not compared."""
    ours, theirs = blob.shape or (), trained.shape or ()
    return len(ours) == len(theirs) and shapes_differ(ours[1:], theirs[1:])
