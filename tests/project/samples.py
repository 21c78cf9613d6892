"""Small files with one known finding each."""

from pathlib import Path

from protolint.source import encode

CLEAN = """\
layer {
  name: "in"
  type: "Input"
  top: "data"
  input_param { shape { dim: [1, 3, 8, 8] } }
}
layer {
  name: "relu"
  type: "ReLU"
  bottom: "data"
  top: "out"
}
"""
WARNING = CLEAN.replace("ReLU", "OpticalWarp")  # custom-layer-type, F202, on line 9
ERROR = CLEAN.replace('bottom: "data"', 'bottom: "dta"')  # unknown-bottom, N101, on line 10
PASTED = CLEAN.replace('"ReLU"', "“ReLU”")
UNTIDY = CLEAN.replace("  ", "\t")
SOLVER = 'net: "net.prototxt"\nbase_lr: 0.1\nlr_policy: "fixed"\nmax_iter: 1\n'


def write(files):
    """Into the working directory."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(encode(text))
