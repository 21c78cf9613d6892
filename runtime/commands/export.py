"""`protolint export`: convert a trained net to ONNX, and check the result."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from protolint.report.numbers import short_bytes
from protolint.report.text import printable
from protolint.wording import quoted

from ..deploy.deployment import Deployment
from ..export.pipeline import Exported, export
from ..export.sizes import wanted_shapes
from .deployed import add_net_arguments, deployment_from, note, refuse_to_replace, size_or_any
from .flags import positive
from .logs import logging_to


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="default: NET's name with .onnx, here")
    add(
        "--size",
        type=size_or_any,
        metavar="HxW",
        help="the images' size, or `any` to leave it open",
    )
    add("--batch", type=positive, metavar="N", help="fix the batch size, which is otherwise open")
    add("--no-check", action="store_true", help="do not hold the model against the runtime")
    add_net_arguments(parser)


def run(args: argparse.Namespace) -> int:
    path = args.output or Path(f"{Path(args.net).stem}.onnx")
    refuse_to_replace([path], args)
    with logging_to(None):
        deployment = deployment_from(args)
        shapes = wanted_shapes(deployment, args.size, args.batch)
        done = export(
            deployment, shapes, path, open_batch=not args.batch, checked=not args.no_check
        )
    print("\n".join(map(printable, _report(done, path))))
    if not args.size and deployment.follows_size():
        note("the net takes images of other sizes too; with `--size any`, so does the model")
    for message in _left_to_the_caller(deployment):
        note(message)
    return 0


def _report(done: Exported, path: Path) -> Iterator[str]:
    *weights, model = done.files
    yield f"Wrote {path} ({short_bytes(model.stat().st_size)})"
    for file in weights:
        yield f"Wrote {file} ({short_bytes(file.stat().st_size)}), which must stay beside it"
    for role, blobs in (("input ", done.inputs), ("output", done.outputs)):
        for name, dims in blobs.items():
            yield f"  {role} {name} ({', '.join(map(str, dims))})"
    if done.agreement:
        yield f"Largest difference between onnxruntime and the runtime: {done.agreement.overall}"
    if done.agreement and done.agreement.by_layer:
        yield (
            "That is rounding, which builds up or breaks ties. With the same bottoms for each "
            f"layer, it is {done.agreement.by_layer}"
        )


def _left_to_the_caller(deployment: Deployment) -> Iterator[str]:
    for name, source in deployment.sources.items():
        if source.tops[0].name == name and "transform_param" in source.message:
            line = source.message.where("transform_param").line
            yield f"the model leaves the `transform_param` on line {line} to its caller"
    for name in sorted(deployment.logits):
        yield f"{quoted(name)} holds scores; a softmax turns them into probabilities"
