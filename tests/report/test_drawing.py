import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from protolint.report.drawing import to_dot
from tests.helpers import graph_of
from tests.lsp.texts import NET

SVG = "{http://www.w3.org/2000/svg}"

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def dot_of(text, title="net"):
    graph = graph_of(text)
    return to_dot(graph, graph.diagnostics, title)


def arrows(dot):
    return re.findall(r"(\w+) -> (\w+) \[label=<<font[^>]*> *(.*?) *</font>", dot)


def box(dot, index):
    return next(line for line in dot.split("\n") if line.startswith(f"  layer{index} ["))


def drawn(dot):
    """The elements, texts and tooltips of the SVG."""
    done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    root = ElementTree.fromstring(done.stdout)
    tooltips = [link.get("{http://www.w3.org/1999/xlink}title") for link in root.iter(f"{SVG}a")]
    texts = [text.text for text in root.iter(f"{SVG}text")]
    return {element.tag.removeprefix(SVG) for element in root.iter()}, texts, tooltips


def test_arrows_carry_shapes_and_in_place_layers_are_folded():
    dot = dot_of(NET)
    assert arrows(dot) == [
        ("layer0", "layer1", "data (8, 3, 28, 28)"),
        ("layer0", "layer5", "label (8)"),
        ("layer1", "layer3", "(8, 20, 24, 24)"),
        ("layer3", "layer4", "(8, 20, 12, 12)"),
        ("layer4", "layer5", "(8, 10)"),
        ("layer5", "blob6_0", "()"),
    ]
    assert ">ReLU<" in box(dot, 1)
    assert "Pooling MAX 2x2, stride 2" in box(dot, 3)
    assert len({re.search('bgcolor="(.*?)"', box(dot, i))[1] for i in (0, 1, 3, 4, 5)}) == 5


def test_an_in_place_layer_on_one_of_several_tops_keeps_its_box():
    dot = dot_of(NET.replace('bottom: "conv1" top: "conv1"', 'bottom: "label" top: "label"'))
    assert ("layer2", "layer5", "(8)") in arrows(dot)


def test_a_far_reader_of_the_labels_starts_at_their_name(monkeypatch):
    monkeypatch.setattr("protolint.report.drawing._LONGEST_LABEL_ARROW", 3)
    assert ("blob1_0", "layer5", "(8)") in arrows(dot_of(NET))


def test_findings_mark_their_layer_or_the_heading():
    dot = dot_of(NET.replace('bottom: "pool1"', 'bottom: "pool"') + "nonsense: 1")
    assert [index for index in (0, 1, 3, 4, 5) if "error: " in box(dot, index)] == [4]
    assert "error: unknown-bottom" in box(dot, 4)
    assert "error: unknown-field" in dot[: dot.index("layer0")]


@needs_graphviz
def test_pointing_at_a_layer_shows_its_parameters_and_cost():
    _, _, tooltips = drawn(dot_of(NET))
    conv = next(tip for tip in tooltips if tip.startswith("Convolution layer"))
    assert "parameters: 1,520" in conv
    assert "multiply-adds: 6.91M" in conv  # 8 * 20 * 24 * 24 * 3 * 5 * 5
    assert any(tip.startswith("ReLU layer `relu1`") for tip in tooltips)


@needs_graphviz
@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<script>alert(1)</script>", "<script>alert(1)</script>"),
        (r"a\" href=\"b", 'a" href="b'),
        ("&lt; &#0; & ]]> -->", "&lt; &#0; & ]]> -->"),
        (r"\\N \\G \\n \\", "\\N \\G \\n \\"),
        (r"\033[31m\n\377", r"\x1b[31m\n\xff"),
        ("卷积 😀", "卷积 😀"),
    ],
)
def test_names_stay_text(written, shown):
    text = NET.replace('"conv1"', f'"{written}"').replace('"relu1"', f'"{written}!"')
    graph = graph_of(text)
    tags, texts, tooltips = drawn(to_dot(graph, [], graph.layers[1].name))
    assert tags <= {"svg", "g", "a", "title", "text", "polygon", "path"}
    assert texts.count(shown) == 2
    for start in (f"Convolution layer `{shown}`", f"ReLU layer `{shown}!`", f"blob `{shown}`"):
        assert any(tip.startswith(start) for tip in tooltips)
