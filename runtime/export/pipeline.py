"""An export from start to end. Nothing reaches its place until it has been checked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from protolint.files import replacing
from protolint.graph.model import Blob
from protolint.layers.base import Shape

from ..checks.loading import require_runnable
from ..deploy.deployment import Deployment
from ..net import Net
from .checking import Agreement, check, onnxruntime, watched_names
from .layers.base import OpenSizeError
from .model import Model, require_forms
from .sizes import Sizes, asked_sizes, with_open_batch
from .writing import Dims, onnx, write_model


class Exported(NamedTuple):
    files: list[Path]  # The model comes last.
    inputs: dict[str, Dims]
    outputs: dict[str, Dims]
    agreement: Agreement | None


def export(
    deployment: Deployment,
    shapes: Mapping[str, Shape],
    path: Path,
    *,
    open_batch: bool = True,
    checked: bool = True,
) -> Exported:
    """None in `shapes` is a size to leave open."""
    onnx()
    if checked:
        onnxruntime()
    graph = deployment.graph(shapes)
    require_runnable(graph)
    require_forms(graph)
    sizes = asked_sizes(deployment, shapes)
    batched = with_open_batch(deployment, sizes) if open_batch else None
    first = (batched or sizes).trials[0]
    net = deployment.load(first, keep=watched_names(graph, deployment.outputs))
    model, sizes = _translate(deployment, net, sizes, batched)
    dims = _dims(deployment, model, sizes)

    path = path.resolve()
    with _staging(path) as folder:
        files = write_model(model, dims, folder / path.name)
        agreement = None
        if checked:
            agreement = check(files[-1], model, net, sizes.trials, lambda: deployment.load(first))
        for file in files:
            with replacing(path.with_name(file.name)) as temporary:
                file.replace(temporary)
    inputs, outputs = ({model.name(b): dims[b] for b in x} for x in (model.inputs, model.outputs))
    return Exported([path.with_name(file.name) for file in files], inputs, outputs, agreement)


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """A folder on the same disk, in which a model finds its weights under their final name."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".protolint-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        error.filename = str(path)
        raise


def _translate(
    deployment: Deployment, net: Net, sizes: Sizes, batched: Sizes | None
) -> tuple[Model, Sizes]:
    """With an open batch, unless a layer's form depends on its size."""
    if batched:
        with suppress(OpenSizeError):
            return Model(deployment.graph(batched.open_shapes), net, deployment.outputs), batched
    return Model(deployment.graph(sizes.open_shapes), net, deployment.outputs), sizes


def _dims(deployment: Deployment, model: Model, sizes: Sizes) -> dict[Blob, Dims]:
    """An output whose first axis follows an input's batch shares that batch's name."""
    dims = {blob: sizes.declared[blob.name] for blob in model.inputs}
    symbols = list(dict.fromkeys(d[0] for d in dims.values() if d and isinstance(d[0], str)))
    # Far-off sizes, one for each name, show which of them an output has taken over.
    marks = {symbol: 7 + 4 * index for index, symbol in enumerate(symbols)}
    marked = {}
    for name, tried in sizes.trials[0].items():
        pairs = zip(sizes.declared[name], tried, strict=True)
        marked[name] = tuple(marks.get(str(declared), size) for declared, size in pairs)
    shapes = deployment.graph(marked).blobs
    followed: dict[int | None, str] = {size: symbol for symbol, size in marks.items()}
    for blob in model.outputs:
        batch = followed.get((shapes[blob.name] or (None,))[0])
        open_names = [f"{model.name(blob)}_{axis}" for axis in range(len(blob.shape or ()))]
        if batch:
            open_names[0] = batch
        dims[blob] = tuple(size or open_names[axis] for axis, size in enumerate(blob.shape or ()))
    return dims
