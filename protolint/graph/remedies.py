"""Finding a change that mends a wrong size. Each is tried on the whole net before it is offered."""

from collections.abc import Mapping, Sequence

from protolint.graph.changes import Change
from protolint.graph.model import Blob, Graph, Layer
from protolint.layers.base import LayerError, Shape, Spec
from protolint.layers.dims import with_dim
from protolint.wording import listed, quoted

_MOST_WORK = 40_000  # Layers to propagate through for one graph, so that a check stays quick.
_MOST_INPUT_CHANGE = 128


class Remedies:
    def __init__(self, graph: Graph, errors: Mapping[Layer, LayerError]) -> None:
        self.graph = graph
        self.errors = errors
        self.work = 0

    def best_change(self, failed: Layer, changes: list[Change]) -> Change | None:
        """The first that leaves the fewest errors."""
        best: tuple[int, Change] | None = None
        for change in changes:
            spec = change.spec()
            left = None if spec is None else self._errors_left(failed, {change.layer: spec}, {})
            if left is not None and (best is None or left < best[0]):
                best = left, change
            if left == 0 or self.work > _MOST_WORK:
                break
        return None if best is None else best[1]

    def input_size(self, failed: Layer, source: Blob, axis: int) -> str | None:
        """The nearest sizes of the source's spatial axes, below and above, that would do."""
        shape = source.shape
        if axis < 2 or not shape or source.producer is None or source.producer.bottoms:
            return None
        sizes = shape[2:]
        if None in sizes:
            return None
        # Blobs of the same size, such as a label image, change with it.
        sources = {
            blob: blob.shape[:2]
            for layer in self.graph.layers
            if not layer.bottoms
            for blob in layer.tops
            if blob.shape and blob.shape[2:] == sizes
        }
        found = (self._nearest_input(failed, sources, sizes, step) for step in (-1, 1))
        options = ["x".join(map(str, sizes)) for sizes in found if sizes]
        return f"make the input {quoted(source.name)} {listed(options, 'or')}" if options else None

    def _nearest_input(
        self, failed: Layer, sources: dict[Blob, Shape], sizes: Shape, step: int
    ) -> Shape | None:
        def errors_left(sizes: Shape) -> int | None:
            shapes = {blob: front + sizes for blob, front in sources.items()}
            return self._errors_left(failed, {}, shapes, exact=None not in sizes)

        # An unknown size suits every layer, so each axis can be searched on its own.
        unknown: Shape = (None,) * len(sizes)
        unavoidable = errors_left(unknown)
        if unavoidable is None:
            return None
        nearest = []
        for index, size in enumerate(sizes):
            assert size is not None
            # Far smaller inputs mend most mismatches, by leaving one pixel in each branch.
            end = (
                size + _MOST_INPUT_CHANGE if step > 0 else max(size - _MOST_INPUT_CHANGE, size // 2)
            )
            works = (
                candidate
                for candidate in range(size, end, step)
                if errors_left(with_dim(unknown, index, candidate)) == unavoidable
            )
            nearest.append(next(works, None))
        found = tuple(nearest)
        return None if None in found or errors_left(found) is None else found

    def _errors_left(
        self, failed: Layer, specs: dict[Layer, Spec], shapes: dict[Blob, Shape], exact: bool = True
    ) -> int | None:
        """Propagate a change, and count the errors that only come to light once `failed` is mended.

        None if it does not mend that layer, or breaks one that was sound. With `exact`, a size
        that has merely become unknown, as past a Python layer, mends nothing.
        """
        changed: dict[Blob, Shape | None] = dict(shapes)
        left = 0
        if self.work > _MOST_WORK:
            return None
        self.work += len(self.graph.layers) // 10  # For those that are passed over.
        for layer in self.graph.layers:
            if layer not in specs and changed.keys().isdisjoint(layer.bottoms):
                if layer is failed:
                    return None
                continue
            self.work += 1
            bottoms = [changed.get(blob, blob.shape) for blob in layer.bottoms]
            if layer is failed and exact and any(map(_is_vaguer, bottoms, layer.bottoms)):
                return None
            spec = specs.get(layer, layer.spec)
            tops: Sequence[Shape | None] = [None] * len(layer.tops)
            try:
                if spec is not None:
                    tops, _ = spec.infer(bottoms)
            except LayerError:
                was_unchecked = any(blob.broken for blob in layer.bottoms)
                if layer is failed or not (was_unchecked or layer in self.errors):
                    return None
                left += 1
            changed.update(zip(layer.tops, tops, strict=False))
        return left


def _is_vaguer(shape: Shape | None, blob: Blob) -> bool:
    return blob.shape is not None and (shape is None or shape.count(None) > blob.shape.count(None))
