import pytest
from hypothesis import given
from hypothesis import strategies as st

from protolint import limits
from protolint.source import Source
from protolint.syntax.edits import apply_edits
from protolint.syntax.parser import parse
from protolint.syntax.tree import Block, Scalar

NET = """\
layer {
  name: "conv"
  convolution_param {
    num_output: 4
    weight_filler {
      type: "xavier"
    }
  }
  top: "conv"
}
layer {
  name: "pool"
  pooling_param {
    pool: MAX
  }
}
"""


def parsed(text):
    return parse(Source("net.prototxt", text))


def outline(block):
    return [
        (entry.name, entry.text if isinstance(entry, Scalar) else outline(entry))
        for entry in block.entries()
    ]


def problems(text):
    return [(found.rule, found.span.line) for found in parsed(text).findings]


def test_nodes_and_comments_have_their_spans():
    text = 'a : - 1 # one\r\nb: <c: [1, "x" "y"]>; # two'
    tree = parsed(text)
    a, b = tree.root.fields
    assert (text[a.start : a.end], text[a.value_start : a.end]) == ("a : - 1", "- 1")
    assert text[b.start : b.end] == 'b: <c: [1, "x" "y"]>'
    assert [text[item.start : item.end] for item in b.entries("c")] == ["1", '"x" "y"']
    assert [text[start:end] for start, end in tree.comments] == ["# one", "# two"]
    assert tree.findings == []


@pytest.mark.parametrize(
    ("closer", "opener"), [(7, 5), (8, 3), (10, 1), (15, 13), (16, 11)], ids=str
)
def test_a_missing_brace_is_blamed_on_its_own_block(closer, opener):
    lines = NET.splitlines()
    lines[closer - 1] = ""
    tree = parsed("\n".join(lines))
    assert [(found.rule, found.span.line) for found in tree.findings] == [
        ("unbalanced-brackets", opener)
    ]
    assert outline(tree.root) == outline(parsed(NET).root)


@pytest.mark.parametrize("line", [1, 3, 5, 11, 13])
def test_a_missing_opening_brace_is_found(line):
    lines = NET.splitlines()
    lines[line - 1] = lines[line - 1].rstrip(" {")
    text = "\n".join(lines)
    assert problems(text) == [("unbalanced-brackets", line)]
    assert outline(parsed(text).root) == outline(parsed(NET).root)


@pytest.mark.parametrize("line", [8, 10, 15, 16])
def test_a_doubled_closing_brace_is_dropped(line):
    lines = NET.splitlines()
    lines.insert(line, lines[line - 1])
    text = "\n".join(lines)
    assert problems(text) == [("unbalanced-brackets", line + 1)]
    assert outline(parsed(text).root) == outline(parsed(NET).root)


@pytest.mark.parametrize("line", [3, 5, 13])
def test_a_doubled_heading_is_dropped(line):
    lines = NET.splitlines()
    lines.insert(line, lines[line - 1])
    text = "\n".join(lines)
    assert problems(text) == [("unbalanced-brackets", line)]
    assert outline(parsed(text).root) == outline(parsed(NET).root)


@pytest.mark.parametrize("line", [4, 6, 14])
def test_a_closing_brace_in_the_middle_of_a_block_is_dropped(line):
    lines = NET.splitlines()
    lines[line - 1] += " }"
    text = "\n".join(lines)
    assert problems(text) == [("unbalanced-brackets", line)]
    assert outline(parsed(text).root) == outline(parsed(NET).root)


@pytest.mark.parametrize("line", [3, 5, 11, 13])
def test_a_lost_heading_is_blamed_on_the_fields_under_it(line):
    lines = NET.splitlines()
    del lines[line - 1]
    (finding,) = parsed("\n".join(lines)).findings
    assert (finding.span.line, "opens their block" in finding.message) == (line, True)


@pytest.mark.parametrize(
    ("damaged", "rule"),
    [
        ("num_output 4", "missing-colon"),
        ("num_output = 4", "missing-colon"),
        ("num_output： 4", "look-alike-character"),
        ("num_output:\u00a04", "odd-space"),
        ("\u3000num_output: 4", "odd-space"),
        ("num_output: 4 // “wide”，", "foreign-comment"),
        ("/* four */ num_output: 4", "foreign-comment"),
        ("num_output: 4 ＃ 注释", "look-alike-character"),
    ],
)
def test_a_slip_with_one_meaning_is_read_as_meant_and_safely_fixed(damaged, rule):
    text = NET.replace("num_output: 4", damaged)
    tree = parsed(text)
    (finding,) = tree.findings
    assert (finding.rule, finding.span.line, finding.fix.safe) == (rule, 4, True)
    text = apply_edits(text, finding.fix.edits)
    assert parsed(text).findings == []
    assert outline(tree.root) == outline(parsed(text).root) == outline(parsed(NET).root)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("a: 20b: 5", [("a", "20"), ("b", "5")]),
        ("a: 1e-4exclude { }", [("a", "1e-4"), ("exclude", [])]),
        (
            "a: Poolingbottom: maxkernel_size: 3",
            [("a", "Pooling"), ("bottom", "max"), ("kernel_size", "3")],
        ),
        ("a: 5force: 1", [("a", "5"), ("force", "1")]),
        ("a: IM2COLb: falsec: 1", [("a", "IM2COL"), ("b", "false"), ("c", "1")]),
    ],
)
def test_fields_that_ran_together_are_parted(text, fields):
    tree = parsed(text)
    assert outline(tree.root) == fields
    assert {found.rule for found in tree.findings} == {"run-together-fields"}


def test_a_field_name_is_not_split_to_supply_a_missing_value():
    tree = parsed("pool: kernel_size: 3")
    assert outline(tree.root) == [("pool", ""), ("kernel_size", "3")]


def test_every_error_is_reported_once():
    text = 'a: 1 / 2\nsome stray words here\nb:\nc { d: [1 2] }\ne: "open\nf: [1,]\n{ }\ng: 3\n'
    assert [line for _, line in problems(text)] == [1, 2, 3, 4, 5, 6, 7]
    assert outline(parsed(text).root)[-1] == ("g", "3")


def test_a_lost_quote_in_a_one_line_layer_keeps_its_brace():
    text = 'layer { name: "a type: "ReLU" top: "x" }\nlayer { }'
    assert problems(text) == [("unterminated-string", 1)]
    assert [field.name for field in parsed(text).root.fields] == ["layer", "layer"]


@pytest.mark.parametrize("string", ["“a”", '"a”', '“a"', "”a”", "‘a’"])
def test_curly_quotes_are_read_as_straight_ones(string):
    tree = parsed(f'a: {string} b: "c" # é')
    assert [found.rule for found in tree.findings] == ["curly-quotes"]
    assert tree.root.fields[0].text in ('"a"', "'a'")


def test_mixed_quotes_on_one_line_are_all_found():
    tree = parsed('a: "x”b: “./y" c { d: "z” }e: ["u”, "v”]')
    assert [found.rule for found in tree.findings] == ["curly-quotes"] * 5


def test_curly_quotes_inside_a_string_are_text():
    assert problems('a: "say “b: c” or “d” e: f"') == []


def test_an_escaped_last_quote_is_not_taken_for_a_curly_one():
    assert problems('a: "data\\" \n# é') == [("unterminated-string", 1)]


@pytest.mark.parametrize("placeholder", ["${N}", "$N", "{{n}}", "{{ a.b }}", "<N>", "%d", "{n}"])
def test_a_template_gets_one_finding(placeholder):
    text = NET.replace("4", placeholder).replace("MAX", placeholder)
    (finding,) = parsed(text).findings
    assert (finding.rule, finding.span.text, finding.fix) == (
        "template-placeholder",
        placeholder,
        None,
    )


def test_a_placeholder_in_a_string_or_comment_is_only_text():
    assert problems('a: "${X}" # {{y}}\nb: ]') == [("invalid-syntax", 2)]


@pytest.mark.parametrize(
    "text", ["a {" * (limits.MAX_NESTING + 1), "]\n" * (limits.MAX_FINDINGS + 1)], ids=len
)
def test_past_a_limit_there_is_one_finding(text):
    assert [rule for rule, _ in problems(text)] == ["limit-exceeded"]


PIECES = [*"{}<>[]:,;-=#\"'\\\n \t/*$()“”：\u00a0\r\udcff", "a", "layer", "1", "1e", "MAX", "a: 1"]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_a_tree_whose_spans_nest(text):
    def check(block):
        for entry in block.entries():
            assert block.start <= entry.start <= entry.value_start <= entry.end <= block.end
            if isinstance(entry, Block):
                check(entry)

    tree = parsed(text)
    check(tree.root)
    assert all(0 <= found.span.start <= found.span.end <= len(text) for found in tree.findings)


def test_odd_indentation_is_not_blamed_for_a_missing_opening_brace():
    text = 'layer {\nname: "a"\n  top: "a"\n}\nlayer\n  name: "b"\n}\n'
    assert problems(text) == [("unbalanced-brackets", 5)]


@pytest.mark.parametrize(
    ("text", "slips"),
    [
        ('layer (\n  name: "a (b: c)"  # (or: d\n  param { lr_mult: 1 }\n)\n', 1),
        ('layer {\n  name: "a (b: c)"  # (or: d\n  param ( lr_mult: 1 }\n}\n', 1),
        ('layer (\n  name: "a (b: c)"  # (or: d\n  param ( lr_mult: 1 )\n)\n', 2),
    ],
)
def test_a_block_in_parentheses_is_one_slip(text, slips):
    tree = parsed(text)
    assert [found.span.text for found in tree.findings] == ["("] * slips
    assert [field.name for field in tree.root.fields[0].fields] == ["name", "param"]
    fixed = apply_edits(text, [edit for found in tree.findings for edit in found.fix.edits])
    assert fixed == 'layer {\n  name: "a (b: c)"  # (or: d\n  param { lr_mult: 1 }\n}\n'
