import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from protolint.cli import main
from protolint.report.shape_table import shape_table
from protolint.report.style import Style
from protolint.report.text import width
from tests.graph.generator.datasets import write_datasets
from tests.helpers import graph_of

NET = """
name: "small"
layer { name: "train" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  data_param { source: "lmdb" backend: LMDB batch_size: 8 } }
layer { name: "test" type: "Data" top: "data" top: "label" include { phase: TEST }
  data_param { source: "lmdb" backend: LMDB batch_size: 2 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  param { decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 }
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" include { stage: "s" min_level: 2 } }
"""
SOLVER = 'net: "net.prototxt" base_lr: 0.01 weight_decay: 0.0005 lr_policy: "fixed" max_iter: 9'


@pytest.fixture
def shapes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(SOLVER)

    def run(arguments, status=0):
        assert main(["shapes", *arguments.split()]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "json" in arguments else re.sub(" +", " ", out + err)

    return run


def test_the_table_and_its_totals(shapes):
    table = shapes("net.prototxt --input data=2,3,12,10")
    assert "conv Convolution conv 2 x 4 x 10 x 8 640 112 17.3K 2.50 KiB" in table
    assert "relu ReLU conv 2 x 4 x 10 x 8 640 reused" in table
    assert f"Parameters {112 + 320 * 5 + 5:,} " in table
    assert f"Multiply-adds {640 * 27 + 640 * 5:,} " in table


def test_a_missing_data_set_leaves_sizes_open(shapes):
    table = shapes("net.prototxt")
    assert "2 x 4 x ? x ?" in table
    assert "--input data=2,C,H,W" in table
    assert shapes("net.prototxt --output-format json")["totals"]["params"] is None


def test_the_first_record_gives_the_shape(shapes, tmp_path):
    write_datasets(tmp_path)
    report = shapes("net.prototxt --phase train --output-format json")
    assert report["blobs"]["data"] == [8, 3, 12, 10]
    assert report["totals"]["blob_bytes"] == 4 * (8 * (360 + 1 + 320 + 5) + 1)


def test_a_damaged_data_set_is_mentioned(shapes):
    Path("lmdb").mkdir()
    assert "note: sizes are left open" in shapes("net.prototxt --phase test")


def test_labels_follow_the_batch_size_of_an_input(shapes):
    report = shapes("net.prototxt --input data=64,3,8,8 --output-format json")
    assert report["blobs"]["label"] == [64]


@pytest.mark.parametrize(
    ("flags", "is_there"), [("", False), ("--stage s", False), ("--stage s --level 2", True)]
)
def test_stages_and_levels(shapes, flags, is_there):
    assert ("prob" in shapes(f"net.prototxt {flags} --output-format json")["blobs"]) == is_there


def test_a_solver_adds_rates_and_decays(shapes):
    assert "bias 4 2 0.02 0 0\n" in shapes("solver.prototxt")
    report = shapes("solver.prototxt --output-format json")
    assert report["phase"] == "TRAIN"
    rates = [(param["rate"], param["decay"]) for param in report["layers"][1]["params"]]
    assert rates == [(0.01, 0.001), (0.02, 0)]


def test_explain(shapes):
    flags = "net.prototxt --input data=2,3,12,10 --explain"
    assert "height: 12 - 3 + 1 = 10\n width: 10 - 3 + 1 = 8" in shapes(flags)
    assert "receptive field: 3x3, stride 1" in shapes(flags)
    assert shapes(f"{flags} --output-format json")["layers"][1]["receptive_field"]["size"] == [3, 3]


def test_errors_follow_the_table(shapes):
    output = shapes("net.prototxt --input data=2,3,2,2", status=1)
    assert output.index("Multiply-adds") < output.index("error[empty-blob]")


def test_bad_usage(shapes):
    Path("labels.prototxt").write_text("item { name: 'cat' label: 1 }")
    assert "they are `data` and `label`" in shapes("net.prototxt --input dta=1,2", status=2)
    assert "has no test net" in shapes("solver.prototxt --phase test", status=2)
    assert "not a Caffe net" in shapes("labels.prototxt", status=2)
    assert "absent.prototxt" in shapes("absent.prototxt", status=2)


def test_names_stay_text(shapes):
    Path("net.prototxt").write_text(NET.replace('"conv"', r'"\033[2J\n[red]"'))
    table = shapes("net.prototxt --explain")
    assert "\x1b" not in table
    assert r"\x1b[2J\n[red]" in table


@pytest.mark.parametrize("name", ["x" * 90, "卷积" * 30])
def test_the_table_fits_a_terminal(name):
    graph = graph_of(NET.replace('"conv"', f'"{name}"'), inputs={"data": (2, 3, 12, 10)})
    table = shape_table(graph, Style(width=80, is_terminal=True), None, explain=False)
    assert max(map(width, table.splitlines())) <= 80
    assert name in shape_table(graph, Style(width=80), None, explain=False)


def test_numpy_is_loaded_only_to_read_data(shapes):
    program = "from protolint.cli import main; main(['shapes', 'net.prototxt']); import sys; "
    subprocess.run([sys.executable, "-c", program + "sys.exit('numpy' in sys.modules)"], check=True)
