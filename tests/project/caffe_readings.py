"""The message that real Caffe reads from a text, after its own upgrade.

To record them anew: CAFFE_PREFIX=... python -m tests.project.caffe_readings
"""

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from protolint.source import encode
from tests.project.generated import generate

RECORDING = Path(__file__).with_name("caffe_readings.json")

needs_caffe = pytest.mark.skipif("CAFFE_PREFIX" not in os.environ, reason="needs real Caffe")


def caffe_tool(name):
    return Path(os.environ["CAFFE_PREFIX"], "bin", name)


def read_by_caffe(kind, text):
    with tempfile.TemporaryDirectory() as folder:
        given, read = Path(folder, "given"), Path(folder, "read")
        given.write_bytes(encode(text))
        tool = caffe_tool(f"upgrade_{kind}_proto_text")
        # It exits 1, and still writes, when it has dropped a V0 field.
        done = subprocess.run([tool, given, read], capture_output=True)
        assert read.exists(), done.stderr
        return " ".join(read.read_text("utf-8").split())


if __name__ == "__main__":
    cases = [generate(random.Random(seed)) for seed in range(40)]
    rows = [json.dumps([kind, text, read_by_caffe(kind, text)]) for kind, text in cases]
    RECORDING.write_text("[\n" + ",\n".join(rows) + "\n]\n", "utf-8")
