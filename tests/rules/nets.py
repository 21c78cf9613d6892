"""Short ways to write the nets and solvers that the rule tests need."""

from tests.helpers import analysis_of, layer
from tests.rules.examples import NET, expand

XAVIER = 'weight_filler { type: "xavier" }'
TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"


def dense(bottom, top, filler=XAVIER, fields="", outputs=10, name=None):
    block = f"inner_product_param {{ num_output: {outputs} {filler} }}"
    return layer("InnerProduct", bottom, top, f"{block} {fields}", name)


def loss(scores, fields="", kind="SoftmaxWithLoss", name="loss"):
    return layer(kind, f"{scores} label", name, fields)


def images(fields, transform="", tops="data label", block=""):
    source = f'image_data_param {{ source: "list.txt" batch_size: 2 {block} }}'
    return layer("ImageData", "", tops, f"{source} transform_param {{ {transform} }} {fields}")


def net(*lines):
    return expand("\n".join(lines))


def solver(fields, inline=NET):
    """A sound solver, except for `fields`, which replace the usual ones of their names."""
    usual = {"base_lr": "0.01", "lr_policy": '"fixed"', "max_iter": "1000"}
    lines = [f"{name}: {value}" for name, value in usual.items() if name not in fields]
    return "\n".join([f"net_param {{\n{expand(inline)}}}", *lines, fields])


def found_in(text, **options):
    """Each finding as "severity name"."""
    return [f"{each.severity} {each.name}" for each in analysis_of(text, **options).diagnostics]
