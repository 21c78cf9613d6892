import subprocess

import pytest
from google.protobuf import text_format

from protolint.diagnostics import Diagnostic
from protolint.errors import ProtolintError
from protolint.findings import Finding, Fix
from protolint.project import fix
from protolint.project.lint import lint
from protolint.project.settings import Project
from protolint.schema.binary import binary_class
from protolint.source import Source, Span, encode
from tests.project.caffe_readings import caffe_tool, needs_caffe

PASTED = """\ufeff// From a blog
name： “Tiny”
input: ‘data’input_dim: 1input_dim: 1input_dim: 8input_dim: 8
LAYER ｛
\u00a0\u00a0name: “conv”\u3000type: CONV  // the first
\u3000bottom: "data"，top: ”conv”
  convolution_param {num_output: 20kernel_size: 5stride: 1e0 bias_term: FALSE
    weight_filler { type: xavier }}
｝
LAYER {name: "pool"type: POOL bottom: "conv"top: "pool"
  pooling_param { pool: MAXkernel_size: 3 engine: "CAFFE" }
}
LAYER {name: "relu" type: RELU bottom: "pool" top: "pool" include { phase: test }}
"""
CLEAN = """name: "Tiny" input: "data" input_dim: [1, 1, 8, 8]
LAYER { name: "conv" type: CONV bottom: "data" top: "conv"
  convolution_param { num_output: 20 kernel_size: 5 stride: 1 bias_term: false
    weight_filler { type: "xavier" } } }
LAYER { name: "pool" type: POOL bottom: "conv" top: "pool"
  pooling_param { pool: MAX kernel_size: 3 engine: CAFFE } }
LAYER { name: "relu" type: RELU bottom: "pool" top: "pool" include { phase: TEST } }
"""
SYNTAXES = [
    (
        ("layer", "Convolution", "POOLING", '"relu"'),
        ("layer", '"Convolution"', '"Pooling"', '"ReLU"'),
    ),
    (
        ("layers", '"CONVOLUTION"', "Pooling", "“ReLU”"),
        ("layers", "CONVOLUTION", "POOLING", "RELU"),
    ),
]
TYPO = """layer { name: "in" type: "Input" top: "data" input_param { shape { dim: 2 } } }
layer { name: "relu" type: "ReLU" bottom: "dta" top: "out" }
"""


def filled(template, words):
    for slot, word in zip(("LAYER", "CONV", "POOL", "RELU"), words, strict=True):
        template = template.replace(f"{slot} ", f"{word} ")
    return template


def fixed(text, **flags):
    return fix.fix_all(Source("net.prototxt", text), Project(), **flags)


@pytest.mark.parametrize(("pasted", "clean"), SYNTAXES)
def test_every_fault_of_pasting_is_mended_at_once(pasted, clean):
    result = fixed(filled(PASTED, pasted))
    net = binary_class("NetParameter")
    assert text_format.Parse(result.text, net()) == text_format.Parse(filled(CLEAN, clean), net())
    assert result.text.startswith("# From a blog\n")
    assert "# the first" in result.text
    assert not result.analysis.errors


@needs_caffe
@pytest.mark.parametrize("pasted", [words for words, _ in SYNTAXES])
def test_the_mended_net_loads_in_caffe(pasted, tmp_path):
    net = tmp_path / "net.prototxt"
    net.write_bytes(encode(fixed(filled(PASTED, pasted)).text))
    command = [caffe_tool("caffe"), "time", "-model", net, "-iterations", "1", "-phase", "TEST"]
    subprocess.run(command, check=True, capture_output=True)


def test_a_guess_is_made_only_on_request():
    assert fixed(TYPO).text == TYPO
    assert fixed(TYPO, unsafe=True).text == TYPO.replace("dta", "data")


def test_a_silenced_finding_is_not_fixed():
    text = TYPO.rstrip() + "  # protolint: ignore[unknown-bottom]\n"
    assert fixed(text, unsafe=True).text == text


def offer(monkeypatch, replacements):
    """Stand in for rules whose fixes are faulty."""

    def lint_badly(source, project):
        analysis = lint(source, project)
        for old, new in replacements.items():
            if (start := source.text.find(old)) >= 0:
                span = Span(source, start, start + len(old))
                mend = Fix.replace(span, new, "", safe=True)
                analysis.diagnostics.append(
                    Diagnostic.of(Finding("", span, "wrong-type", fix=mend))
                )
        return analysis

    monkeypatch.setattr(fix, "lint", lint_badly)


def test_a_fix_that_breaks_parsing_is_left_out(monkeypatch):
    offer(monkeypatch, {"shape {": "shape {{", "dta": "data"})
    assert fixed(TYPO).text == TYPO.replace("dta", "data")


def test_fixes_that_undo_one_another_change_nothing(monkeypatch):
    offer(monkeypatch, {"dim: 2": "dim: 3", "dim: 3": "dim: 2"})
    with pytest.raises(ProtolintError, match="undo one another"):
        fixed(TYPO)
