"""Random nets and solvers that Caffe can read, in every syntax and with every kind of spelling."""

import random
import re
from collections import Counter

from hypothesis import strategies as st

from protolint.source import encode

FILLER = ("weight_filler", [("type", '"gaussian"'), ("std", "1e-2")])
SPACES = [" "] * 6 + ["\n"] * 5 + ["\n\n", "\t", "  \n \n\n  ", "\f"]
COMMENTS = ["#", "# note ", "## 'a' {", '# "b" ] \t', "# 卷积层", "# caf\udce9", "# layers { #"]


def some(rng, fields):
    return [field for field in fields if rng.random() < 0.6]


def multipliers(rng):
    return [
        *(("blobs_lr", rng.choice(["1", "2.", "0"])) for _ in range(rng.randrange(3))),
        *(("weight_decay", rng.choice(["1.0", ".5f"])) for _ in range(rng.randrange(3))),
    ]


def v0_layers(rng, number):
    name, top = ("name", f'"layer{number}"'), ("top", f'"blob{number + 1}"')
    bottom = ("bottom", f'"blob{number}"')
    kind, fields = rng.choice(
        [
            ("conv", [("num_output", "4"), ("kernelsize", "3"), FILLER, *multipliers(rng)]),
            ("pool", [("pool", "AVE"), ("kernelsize", "0x2"), ("stride", "1")]),
            ("data", [("source", '"db"'), ("batchsize", "8"), ("cropsize", "4"), ("scale", ".5")]),
            ("innerproduct", [("num_output", "010"), ("biasterm", "false"), ("group", "2")]),
            ("relu", []),
        ]
    )
    fields[1:] = some(rng, fields[1:])
    if kind in ("conv", "pool") and rng.random() < 0.4:
        padding = ("layer", [("name", '"pad"'), ("type", '"padding"'), ("pad", "1")])
        yield "layers", [padding, bottom, ("top", f'"padded{number}"')]
        bottom = ("bottom", f'"padded{number}"')
    yield "layers", [("layer", [name, ("type", f'"{kind}"'), *fields]), bottom, top]


def later_layers(rng, number, syntax):
    sizes = [("num_output", "4"), ("kernel_size", "3"), ("kernel_size", "1"), FILLER]
    source = [("source", '"db"'), ("batch_size", "8"), ("mirror", "t"), ("crop_size", "4")]
    transform = ("transform_param", [("mirror", "0"), ("mean_value", "3")])
    old, new, fields = rng.choice(
        [
            ("CONVOLUTION", "Convolution", [("convolution_param", some(rng, sizes))]),
            ("DATA", "Data", [("data_param", source), *some(rng, [transform])]),
            ("POWER", "Power", [("power_param", [("shift", "-1.5"), ("scale", "-inf")])]),
            ("18", "ReLU", [("include", [("phase", "TEST")]), ("include", [("stage", '"a#b"')])]),
        ]
    )
    fields = [("name", f'"layer\\x30{number}"'), *fields]
    fields += [("bottom", f'"blob{number}"'), ("top", f'"blob{number + 1}"')]
    if syntax == "V1":
        fields += [("type", old), *multipliers(rng), *some(rng, [("param", f'"w{number}"')])]
    else:
        fields += [("type", f'"{new}"'), *some(rng, [("param", []), ("param", [("lr_mult", "2")])])]
    rng.shuffle(fields)
    yield ("layers" if syntax == "V1" else "layer"), fields


def net_fields(rng):
    syntax = rng.choice(["V0", "V1", "current"])
    inputs = [("input", '"blob0"'), ("input", '"extra"')][: rng.randrange(syntax == "V0", 3)]
    dims = ["1", "3", "8", "9"]
    if syntax != "V0" and rng.random() < 0.4:
        inputs += [("input_shape", [("dim", size) for size in dims])] * len(inputs)
    else:
        inputs += [("input_dim", size) for size in dims] * len(inputs)
    layers = []
    for number in range(rng.randrange(1, 4)):
        layers += v0_layers(rng, number) if syntax == "V0" else later_layers(rng, number, syntax)
    heading = some(rng, [("name", '"网 net"'), ("force_backward", "true")])
    return heading + (inputs + layers if rng.random() < 0.8 else layers + inputs)


def solver_fields(rng):
    kind = rng.choice([("solver_type", "ADAM"), ("solver_type", "1"), ("type", '"AdaGrad"')])
    steps = [("stepvalue", "10"), ("stepvalue", "20"), ("stepvalue", "30")]
    fields = [("net", '"net.prototxt"'), ("base_lr", "1e-3"), kind, ("lr_policy", '"multistep"')]
    return [*fields, *some(rng, steps), ("snapshot_prefix", '"out"')]


REPEATED = {"bottom", "top", "dim", "input_dim", "input_shape", "blobs_lr", "weight_decay"}
REPEATED |= {"kernel_size", "include", "stepvalue", "layers", "input"}


def tokens(rng, fields):
    fields = list(fields)
    while fields:
        name, value = fields.pop(0)
        yield name
        if name in REPEATED and rng.random() < 0.25:
            yield from (":", "[", *value_tokens(rng, value))
            while fields and fields[0][0] == name:
                yield from (",", *value_tokens(rng, fields.pop(0)[1]))
            yield "]"
        else:
            yield from [":"] * (isinstance(value, str) or rng.random() < 0.3)
            yield from value_tokens(rng, value)
        yield from rng.choice([""] * 8 + [",", ";"])


def value_tokens(rng, value):
    if not isinstance(value, str):
        opening, closing = rng.choice(["{}", "{}", "<>"])
        return [opening, *tokens(rng, value), closing]
    if value[0] == '"':
        inside = value[1:-1]
        return rng.choice([[value]] * 4 + [[f"'{inside}'"], [f'"{inside[0]}"', f"'{inside[1:]}'"]])
    return ["-", value[1:]] if value[0] == "-" and rng.random() < 0.5 else [value]


def generate(rng):
    """The kind and the text of a file."""
    kind = rng.choice(["net"] * 5 + ["solver"])
    spaces = rng.choice([SPACES, SPACES, [" "] * 30 + ["\n"]])
    chattiness = rng.choice([0, 0.03, 0.2])
    text = ""
    for token in [*tokens(rng, (net_fields if kind == "net" else solver_fields)(rng)), ""]:
        while rng.random() < chattiness:
            text += rng.choice(spaces) + rng.choice(COMMENTS) + "\n"
        can_touch = token in tuple(":{}<>[],;") or text.endswith(tuple(":{}<>[],;"))
        text += ("" if can_touch and rng.random() < 0.4 else rng.choice(spaces)) + token
    return kind, text.replace("\n", rng.choice(["\n", "\n", "\r\n"]))


files = st.integers(0, 2**32).map(random.Random).map(generate)


def comments_in(text):
    found = re.findall(rb"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(#.*)""", encode(text))
    return Counter(comment.rstrip() for comment in found if comment)
