"""Coverage-guided fuzzing, with `pip install atheris`. Any exception but ours is a bug.

python -m tests.fuzz.coverage_guided text|schema|weights CORPUS_FOLDER -max_total_time=300
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["protolint"]):
    from protolint.analysis import analyze_source
    from protolint.errors import ProtolintError
    from protolint.layers import all_specs
    from protolint.options import Options
    from protolint.rules import all_rules
    from protolint.schema.model import Schema
    from protolint.schema.proto import read_proto
    from protolint.schema.weights import read_weights
    from protolint.source import Source, decode

    all_specs()
    all_rules()


def text(data):
    analyze_source(Source("fuzzed.prototxt", decode(data)), Options())


def schema(data):
    with suppress(ProtolintError):
        read_proto(decode(data), "fuzzed.proto", Schema({}, {}))


def weights(data):
    with tempfile.TemporaryDirectory() as folder, suppress(ProtolintError):
        path = Path(folder, "fuzzed.caffemodel")
        path.write_bytes(data)
        read_weights(str(path))


if __name__ == "__main__":
    target = {"text": text, "schema": schema, "weights": weights}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
