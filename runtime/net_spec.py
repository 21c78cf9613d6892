"""Writing nets in Python, as with pycaffe's `NetSpec`, `layers` and `params`."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .proto import caffe_pb2

# "InnerProduct" -> "inner_product_param": where a layer's loose keywords go.
_OWN_BLOCKS = {
    field.message_type.name.removesuffix("Parameter"): field.name
    for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields
    if field.name.endswith("_param")
}


class Function:
    """A layer that has been called on its bottoms."""

    def __init__(self, type_name: str, inputs: tuple["Top", ...], params: dict[str, Any]) -> None:
        for position, bottom in enumerate(inputs):
            if not isinstance(bottom, Top):
                raise TypeError(
                    f"{type_name} input {position} is not a Top (type is {type(bottom)})"
                )
        self.type_name = type_name
        self.inputs = inputs
        self.params = dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, position) for position in range(self.ntop))


@dataclass(eq=False)
class Top:
    """Top `n` of the layer `fn`."""

    fn: Function
    n: int

    def to_proto(self) -> Any:
        return to_proto(self)


class NetSpec:
    """Tops under the names that they are assigned to, as attributes or as items."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f"the net has no top `{name}`")
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def keys(self) -> list[str]:
        """As in SSD's pycaffe, whose scripts find the last top with `net.keys()[-1]`."""
        return list(self.tops)

    def to_proto(self) -> Any:
        return _Writer({top: name for name, top in self.tops.items()}).net(self.tops.values())


def to_proto(*tops: Top) -> Any:
    """A NetParameter with every layer that these tops need."""
    return _Writer({}).net(tops)


class _Writer:
    def __init__(self, names: dict[Top | Function, str]) -> None:
        self.names = names
        self.unnamed: Counter[str] = Counter()
        self.written: dict[Function, Any] = {}

    def net(self, ends: Iterable[Top | Function]) -> Any:
        # Depth first, on a stack of our own: nets can be deeper than Python's.
        pending = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
        while pending:
            function = pending[-1]
            missing = [top.fn for top in function.inputs if top.fn not in self.written]
            if missing:
                pending += reversed(missing)
            elif pending.pop() not in self.written:
                self.written[function] = self._layer(function)
        return caffe_pb2.NetParameter(layer=self.written.values())

    def _layer(self, function: Function) -> Any:
        kind = function.type_name
        bottoms = [self.written[top.fn].top[top.n] for top in function.inputs]
        tops = bottoms if function.in_place else [self._name(top, kind) for top in function.tops]
        namesake = function if function in self.names or not function.tops else function.tops[0]
        layer = caffe_pb2.LayerParameter(
            name=self._name(namesake, kind), type=kind, bottom=bottoms, top=tops
        )
        own = getattr(layer, _OWN_BLOCKS[kind]) if kind in _OWN_BLOCKS else None
        for name, value in function.params.items():
            is_own = own is not None and name in own.DESCRIPTOR.fields_by_name
            _assign(own if is_own else layer, name, value)
        return layer

    def _name(self, thing: Top | Function, kind: str) -> str:
        if thing not in self.names:
            self.unnamed[kind] += 1
            self.names[thing] = f"{kind}{self.unnamed[kind]}"
        return self.names[thing]


def _assign(message: Any, name: str, value: Any) -> None:
    """A dict is a block, and a repeated field takes one value or a list."""
    if name not in message.DESCRIPTOR.fields_by_name:
        raise AttributeError(f"{message.DESCRIPTOR.name} has no field `{name}`")
    field = getattr(message, name)
    if hasattr(field, "extend"):
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Mapping):
                _fill(field.add(), item)
            else:
                field.append(item)
    elif isinstance(value, Mapping):
        _fill(field, value)
    else:
        setattr(message, name, value)


def _fill(message: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        _assign(message, name, value)


def _call_layer(type_name: str, /, *bottoms: Top, **params: Any) -> Any:
    function = Function(type_name, bottoms, params)
    return function.tops[0] if function.ntop == 1 else function.tops or function


class Layers:
    """`layers.Pooling(bottom, kernel_size=2)` gives the layer's top; with `ntop`, a tuple."""

    def __getattr__(self, type_name: str) -> Any:
        return partial(_call_layer, type_name)


class Parameters:
    """`params.Pooling.MAX` is that constant of `PoolingParameter`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers = Layers()
params = Parameters()
