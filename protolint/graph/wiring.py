"""Connecting each layer's bottoms and tops to blobs."""

from functools import cached_property

from protolint.document import Document
from protolint.findings import Finding, Fix, Label
from protolint.graph.model import Blob, Graph, Layer
from protolint.graph.states import depends_on_stage, is_included, waits_for_stage
from protolint.schema.message import Message
from protolint.wording import closest, quoted

_MAX_GUESSES = 50  # A guess looks at every blob, so thousands of them would be quadratic.


def _has_stated_weight(blob: Blob) -> bool:
    """Caffe counts such a weight as one more reader."""
    layer = blob.producer
    if layer is None or not layer.message.loss_weight:
        return False
    pairs = zip(layer.tops, layer.message.loss_weight, strict=False)
    return any(weight for top, weight in pairs if top is blob)


class Wiring:
    def __init__(self, graph: Graph, document: Document) -> None:
        self.graph = graph
        self.document = document
        self.missing: dict[str, Blob] = {}  # Each is reported once, at its first reader.
        self.needs_other_stage = False  # A finding would go away in another stage or level.
        self._last_clash: Layer | None = None

    def connect(self, message: Message) -> Layer:
        latest = self.graph.latest
        layer = Layer(message.name, message.type, message, [], [])
        names = message.bottom
        for name in names:
            blob = latest.get(name) or self._missing_bottom(layer, name)
            blob.readers.append(layer)
            layer.bottoms.append(blob)
        for index, name in enumerate(message.top):
            if name in latest:
                if index >= len(names) or names[index] != name:
                    self._produced_twice(layer, index, latest[name])
                elif len(latest[name].readers) > 1 or _has_stated_weight(latest[name]):
                    self._in_place_on_shared_blob(layer, index, latest[name])
            latest[name] = blob = Blob(name, layer, [])
            layer.tops.append(blob)
        return layer

    def excuse(self, name: str) -> None:
        """From here on, a blob of this name may be missing without another finding."""
        self.missing.setdefault(name, Blob(name, None, [], broken=True))

    @cached_property
    def _producers(self) -> dict[str, list[Message]]:
        """The layers, in any state, that make each blob."""
        producers: dict[str, list[Message]] = {}
        for layer in self.graph.net.layer:
            for top in set(layer.top).difference(layer.bottom):
                producers.setdefault(top, []).append(layer)
        return producers

    def _missing_bottom(self, layer: Layer, name: str) -> Blob:
        if name not in self.missing:
            self.excuse(name)
            if name not in self.document.doubtful_names and not self.document.has_lost_top:
                self.graph.findings.append(self._explain_missing(layer, name))
        return self.missing[name]

    def _explain_missing(self, layer: Layer, name: str) -> Finding:
        span = layer.message.where_value("bottom", len(layer.bottoms))
        message = f"{layer.title} reads blob {quoted(name)}, which no earlier layer produces"
        finding = Finding(message, span, "unknown-bottom")
        if name in self._producers:
            return self._explain_absent_producer(finding, name)
        if len(self.missing) > _MAX_GUESSES:
            return finding
        named = next((other for other in self.graph.layers if other.name == name), None)
        if named and named.tops:
            guess: str | None = named.tops[0].name
            help = f"a bottom names a blob, not a layer; that layer's top is `{guess}`"
        else:
            guess = closest(name, self.graph.latest)
            help = f"did you mean `{guess}`?"
        if guess is None:
            return finding._replace(help="add a layer with that top, or remove this one")
        fix = Fix.change_to(span, guess, quote='"')
        return finding._replace(help=help, fix=fix)

    def _explain_absent_producer(self, finding: Finding, name: str) -> Finding:
        state, producers = self.graph.state, self._producers[name]
        label = "produced here, but its rules leave this layer out"
        if producer := next((layer for layer in producers if is_included(layer, state)), None):
            help = "layers run in file order; move its producer above this layer"
            label = "produced here, later"
        else:
            finding = finding._replace(message=f"{finding.message} in the {state.phase} phase")
            staged = [layer for layer in producers if waits_for_stage(layer, state.phase)]
            producer = (staged or producers)[0]
            help = "give that phase a producer too, or give this layer the same `include` rule"
            if staged:
                self.needs_other_stage = True
                help = "its producer needs another stage or level: see `--stage` and `--level`"
        top = producer.where("top", producer.top.index(name))
        return finding._replace(help=help, related=(Label(top, label),))

    def _produced_twice(self, layer: Layer, index: int, earlier: Blob) -> None:
        assert earlier.producer is not None
        messages = (layer.message, earlier.producer.message)
        if any(map(self.document.is_damaged, messages)):
            return
        if len(layer.bottoms) > index and layer.bottoms[index].producer is None:
            return  # Most likely in place, with its bottom mistyped.
        self.needs_other_stage |= any(map(depends_on_stage, messages))
        if self._last_clash is layer:  # Its other tops clash for the same reason.
            return
        self._last_clash = layer
        help = (
            "give it a new name; a layer works in place only if the top equals its bottom"
            " at the same position"
        )
        if earlier.producer is layer:
            help = "remove the repeated `top`"
        elif not layer.bottoms and not earlier.producer.bottoms:
            help = (
                f"both are in the {self.graph.state.phase} phase; remove one, or give them"
                " `include { phase: TRAIN }` and `include { phase: TEST }`"
            )
        self.graph.findings.append(
            Finding(
                f"{layer.title} writes blob {quoted(earlier.name)}, which already exists",
                layer.message.where("top", index),
                "duplicate-top",
                help=help,
                related=(Label(earlier.span, f"first written by {earlier.producer.title}"),),
            )
        )

    def _in_place_on_shared_blob(self, layer: Layer, index: int, blob: Blob) -> None:
        assert blob.producer is not None
        other = blob.readers[0]
        if len(blob.readers) > 1:
            label = Label(
                other.message.where("bottom", other.bottoms.index(blob)), "also read here"
            )
            reason = f"{other.title} also reads it"
        else:
            label = Label(blob.producer.message.where("loss_weight"), "read as a loss here")
            reason = "it has a loss_weight"
        self.graph.findings.append(
            Finding(
                f"{layer.title} cannot work in place on {quoted(blob.name)}, because {reason}",
                layer.message.where("top", index),
                "in-place-on-shared-blob",
                help="give this top a new name, or move this layer above the other reader",
                related=(label,),
            )
        )
