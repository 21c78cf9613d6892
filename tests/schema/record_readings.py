"""Record how real Caffe reads and upgrades texts.

    CAFFE_PREFIX=... python -m tests.schema.record_readings [COUNT]

With a count, that many random mutations are compared instead, and nothing is recorded.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from protolint.document import load
from protolint.options import Options
from protolint.schema.message import Message
from protolint.source import Source, decode, encode

RECORDING = Path(__file__).with_name("readings.json")

WORDS = """
0 1 -1 -0 00 010 08 0x10 0X1f 0x -0x10 4.0 4. .5 5.f 1e5 1E3 1e-4f 1e 1e+ 1f 1F 1.5.2 01.5 +4
1_0 2 2147483647 2147483648 -2147483648 -2147483649 4294967295 4294967296 1e39 0x1p3
9223372036854775807 9223372036854775808 inf -inf Infinity INF nan NaN -nan infinit true True
TRUE t T f F false False MAX max AVE -MAX 1/2 0.5e 00.5 0e0 1ff -.5 --1 1- "4" 'true' "MAX" [1] {}
"""
NUMBERS = [*WORDS.split(), "- 1", "-\n# why not\n1", "- inf", ""]
NUMBER_PLACES = (
    "pooling_param { pad: %s }",
    "pooling_param { pool: %s }",
    "pooling_param { global_pooling: %s }",
    "concat_param { axis: %s }",
    "power_param { power: %s }",
    "reshape_param { shape { dim: %s } }",
)
LITERALS = r"""
"a" 'a' "a"'b' "a""b" "it's" 'say"' "a\"b" 'a\'b' "\a\b\f\n\r\t\v\\\?" "\101\60\7" "\1011"
"\x41\x4" "\x" "\xg" "\u00e9" "\u12" "\ud83d\ude00" "\U0001F600" "\U1234" "\m" "\8" "a\" "#" "a a
"é" “a” a "a'
"""
STRINGS = [
    *LITERALS.split(),
    '"a" "b"',
    '"a" # between\n "b"',
    '"a\nb"',
    '"a\\\nb"',
    '"a\tb"',
    '"a\rb"',
]
LAYOUTS = [
    'layer < name: "a" >',
    'layer: { name: "a" }',
    'layer :\n<name:"a";top:"b",>;',
    'layer { name: "a" >',
    'layer < name: "a" }',
    'layer { name: "a";; }',
    'layer { , name: "a" }',
    'layer { name "a" }',
    'layer { name # here\n : # and here\n "a" }',
    'layer { name: "a"top: "b" }',
    'layer { name: "a" name: "a" }',
    "layer { relu_param { } relu_param { } }",
    'layer { top: ["a", "b"] top: "c" top: [] }',
    'layer { top: ["a",] }',
    'layer { top: ["a" "b"] }',
    'layer { top ["a"] }',
    "layer { top [] }",
    'layer { name: ["a"] }',
    "layer { loss_weight: [1 2] }",
    "layer { loss_weight: [1, -2, - 3]; }",
    "layer { loss_weight: 1loss_weight: 2 }",
    'layer [{ name: "a" }, < name: "b" >]',
    'layer: [{ name: "a" } { name: "b" }]',
    "layer: []",
    "layer { relu_param: [{ }] }",
    "layer { include { phase: 1 } }",
    "layer { include { phase: 2 } }",
    'Layer { name: "a" }',
    'layer {\f\vname: "a"\r\n}',
    'layer { name: "a" } # caf\udce9',
    'layer { name: "a" } \x1a',
    '\ufefflayer { name: "a" }',
    'layer {\u00a0name: "a" }',
    'layer { name: "a" } }',
    'layer { name: "a"',
]
LEGACY = [
    """name: "v1" input: "x" input: "y" input_dim: [1, 2, 3, 4] input_dim: [5, 6, 7, 8, 9]
    layers { name: "d" type: DATA top: "d" include { phase: TRAIN }
      transform_param { scale: 2 mean_value: 3 }
      data_param { source: "db" scale: 0.5 mirror: true crop_size: 4 batch_size: 2 } }
    layers { type: IMAGE_DATA top: "i" image_data_param { mean_file: "m" } data_param { scale: 3 } }
    layers < name: "c" type: 4 bottom: "x" top: "c" blobs_lr: 1 blobs_lr: 2 weight_decay: 0
      param: ["w", "b", "extra"] blob_share_mode: PERMISSIVE loss_weight: 1
      convolution_param { kernel_size: 3 } >
    layers { type: SOFTMAX_LOSS } layers { type: NONE } layers { name: "untyped" }""",
    """layer { name: "r" type: "ReLU" } input: "x" input_shape { dim: 1 dim: 2 } input_dim: 3
    input_shape { dim: 9 } force_backward: true""",
    """name: "v0" input: "x" input_dim: [1, 3, 8, 8] force_backward: true debug_info: true
    layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
    layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 stride: 2 group: 1 pad: 1
      biasterm: false weight_filler { type: "xavier" } blobs_lr: [1, 2] weight_decay: 1 alpha: 3 }
      bottom: "p" top: "c" include { phase: TEST } }
    layers { layer { type: "pool" pool: AVE kernelsize: 2 pad: 1 } bottom: "c" top: "q" }
    layers { layer { type: "lrn" local_size: 3 alpha: 1 beta: 2 k: 3 } bottom: "q" top: "n" }
    layers { layer { type: "innerproduct" num_output: 2 bias_filler { value: 1 } } bottom: "n" }
    layers { layer { type: "dropout" dropout_ratio: 0.25 } }
    layers { layer { type: "concat" concat_dim: 0 } }
    layers { layer { type: "data" source: "db" scale: 2 meanfile: "m" batchsize: 3 cropsize: 4
      mirror: true rand_skip: 5 } top: "d" }
    layers { layer { type: "images" source: "l" shuffle_images: true new_height: 2 new_width: 3 } }
    layers { layer { type: "window_data" det_fg_threshold: 1 det_bg_threshold: 2 det_fg_fraction: 3
      det_context_pad: 4 det_crop_mode: "square" batchsize: 1 } }
    layers { layer { type: "hdf5_data" source: "h" batchsize: 1 } }
    layers { layer { type: "infogain_loss" source: "h" } }
    layers { layer { type: "hdf5_output" hdf5_output_param { file_name: "o" } } }
    layers { type: RELU bottom: "c" top: "c" } layer { name: "dropped" }""",
    'input: "x" layer { type: "Input" top: "x" } layer { type: "ReLU" bottom: "x" top: "y" }',
    'layers { type: RELU } layer { type: "ReLU" }',
    'layers { layer { type: "convolution" } }',
    """input: "x" input_dim: [1, 1, 1, 1] layers { layer { type: "padding" } bottom: "x" top: "p" }
    layers { layer { type: "relu" } bottom: "p" top: "r" }""",
]
TEXTS = [
    *(f"layer {{ {place % number} }}" for place in NUMBER_PLACES for number in NUMBERS),
    *(f"layer {{ name: {string} }}" for string in STRINGS),
    *LAYOUTS,
    *LEGACY,
]


def ask_caffe(text):
    """The text that Caffe prints for what it read, or None if it rejects it."""
    tool = Path(os.environ["CAFFE_PREFIX"], "bin", "upgrade_net_proto_text")
    with tempfile.TemporaryDirectory() as folder:
        given, printed = Path(folder, "in"), Path(folder, "out")
        given.write_bytes(encode(text))
        subprocess.run([tool, given, printed], capture_output=True, check=False)
        return re.sub(r"\n *", " ", decode(printed.read_bytes())) if printed.exists() else None


def our_reading(text):
    """The values that we read, or None if we reject the text."""
    document = load(Source("net.prototxt", text), Options(dialect="bvlc"), "net")
    warnings = ("ignored-legacy-field", "comment-hides-text")
    if any(found.rule not in warnings for found in document.findings):
        return None
    return _plain(document.message)


def _plain(value):
    if isinstance(value, Message):
        return {name: _plain(inner) for name, inner in vars(value).items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, float):  # Caffe holds single precision.
        return f"{value * float('inf') if abs(value) > 3.5e38 else value:.6g}"
    return value


def mutated(generator):
    text = generator.choice([*LAYOUTS, *LEGACY[:2]])
    for _ in range(generator.randint(1, 2)):
        place = generator.randrange(len(text))
        piece = generator.choice(["", "", *" \n#:;,-.[]{}<>\"'\\0e1x_"])
        text = text[:place] + piece + text[place + generator.randint(0, 1) :]
    return text


def compare(count):
    generator = random.Random(0)
    for text in (mutated(generator) for _ in range(count)):
        printed = ask_caffe(text)
        if our_reading(text) != (None if printed is None else our_reading(printed)):
            print(f"differs: {text!r}\n  Caffe: {printed!r}")


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(int(sys.argv[1]))
    else:
        RECORDING.write_text(json.dumps({text: ask_caffe(text) for text in TEXTS}, indent=0) + "\n")
