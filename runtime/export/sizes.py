"""Which sizes of the inputs a model leaves open, and the shapes at which it is tried."""

from collections.abc import Mapping
from typing import NamedTuple

from protolint.errors import ProtolintError, UsageError
from protolint.layers.base import Shape
from protolint.wording import quoted

from ..deploy.deployment import Deployment

Shapes = dict[str, tuple[int, ...]]

_USUAL_SIDE = 224  # For an open size on which the net is silent.
_TRIED_BATCH = 2


class Sizes(NamedTuple):
    declared: dict[str, tuple[int | str, ...]]  # An open size has a name.
    trials: list[Shapes]

    @property
    def open_shapes(self) -> dict[str, Shape]:
        return {
            name: tuple(size if isinstance(size, int) else None for size in shape)
            for name, shape in self.declared.items()
        }


def asked_sizes(deployment: Deployment, wanted: Mapping[str, Shape]) -> Sizes:
    """Exactly the wanted shapes, in which None is an open size."""
    first = {name: _filled(shape, deployment.stated_shape(name)) for name, shape in wanted.items()}
    owners = {name: f"{name}_" if len(wanted) > 1 else "" for name in wanted}
    declared = {
        name: tuple(size or owners[name] + _axis_name(i, shape) for i, size in enumerate(shape))
        for name, shape in wanted.items()
    }
    if not any(None in shape for shape in wanted.values()) or deployment.objection(first):
        return Sizes(declared, [first])
    # An odd size shows the most, but many nets take only multiples of their stride.
    for growth in (13, 32, 64):
        second = {
            name: tuple(
                size or old + (growth if axis else 1)
                for axis, (size, old) in enumerate(zip(shape, first[name], strict=True))
            )
            for name, shape in wanted.items()
        }
        if not (objection := deployment.objection(second)):
            return Sizes(declared, [first, second])
    raise ProtolintError(f"the input's size cannot be left open: at another, {objection}")


def with_open_batch(deployment: Deployment, sizes: Sizes) -> Sizes | None:
    """With the first axis open on each input that can change alone, and on the rest if together."""
    base = sizes.trials[0]
    names = [name for name, shape in sizes.declared.items() if shape and isinstance(shape[0], int)]

    def can_change(group: list[str]) -> bool:
        batches = 1, _TRIED_BATCH, base[group[0]][0] + 1
        return not any(deployment.objection(_batched(base, group, size)) for size in batches)

    groups = [[name] for name in names if can_change([name])]
    rest = [name for name in names if [name] not in groups]
    if len(rest) > 1 and len({base[name][0] for name in rest}) == 1 and can_change(rest):
        groups.insert(0, rest)
    if not groups:
        return None
    declared = dict(sizes.declared)
    for index, group in enumerate(groups):
        for name in group:
            declared[name] = (f"{group[0]}_batch" if index else "batch", *declared[name][1:])
    opened = [name for group in groups for name in group]
    trials = [_batched(trial, opened, 1) for trial in sizes.trials]
    trials[0] = _batched(base, opened, _TRIED_BATCH)
    return Sizes(declared, trials)


def wanted_shapes(
    deployment: Deployment, size: tuple[int | None, int | None] | None, batch: int | None
) -> dict[str, Shape]:
    """The inputs' shapes with the user's batch, and the user's size on each that is an image."""
    shapes = {}
    for name, shape in deployment.inputs.items():
        is_given = name in deployment.given
        may_be_open = is_given or deployment.sources[name].type == "Input"
        if size and shape and len(shape) == 4 and not is_given and shape[2:] != (1, 1):
            shape, may_be_open = (*shape[:2], *size), shape[1] is not None
        if shape is None or (None in shape and not may_be_open):
            raise UsageError(
                f"the net does not say what shape {quoted(name)} has, and its data cannot be "
                f"read; give it with `--input {name}=N,C,H,W`"
            )
        shapes[name] = (batch, *shape[1:]) if batch and shape else shape
    if size and all(shape[2:] != size for shape in shapes.values()):
        raise UsageError("--size found no image input to resize; use `--input BLOB=SHAPE`")
    return shapes


def _batched(shapes: Shapes, names: list[str], batch: int) -> Shapes:
    return {**shapes, **{name: (batch, *shapes[name][1:]) for name in names}}


def _filled(shape: Shape, stated: Shape | None) -> tuple[int, ...]:
    stated = stated if stated and len(stated) == len(shape) else shape
    pairs = enumerate(zip(shape, stated, strict=True))
    return tuple(size or old or (_USUAL_SIDE if axis else 1) for axis, (size, old) in pairs)


def _axis_name(axis: int, shape: Shape) -> str:
    names = ("batch", "channels", "height", "width")
    return names[axis] if len(shape) == 4 or not axis else f"axis_{axis}"
