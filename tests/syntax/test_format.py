import pytest

from protolint.source import Source
from protolint.syntax.format import format_tree
from protolint.syntax.parser import parse

WIDE = "w" * 80


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("a : 1;b:'x',", 'a: 1\nb: "x"\n'),
        ("a: 0x1F b: 1E-3f c: - 5. d: 010", "a: 0x1F\nb: 1E-3f\nc: -5.\nd: 010\n"),
        ("""a: 'say "x"' b: 'it\\'s'""", """a: 'say "x"'\nb: "it\\'s"\n"""),
        ("b :\n<\n\tc:1>", "b {\n  c: 1\n}\n"),
        ("layer{a:1 p{b:2}}", "layer {\n  a: 1\n  p {\n    b: 2\n  }\n}\n"),
        ("layer {\ninclude:{phase:TEST}\n}", "layer {\n  include { phase: TEST }\n}\n"),
        (f"b {{ c: {WIDE} }}", f"b {{\n  c: {WIDE}\n}}\n"),
        ("b{ }", "b {}\n"),
        ("a:[1,2 ,3] b:[]", "a: [1, 2, 3]\nb: []\n"),
        ("a: [1, 2, # two\n3]", "a: [\n  1, 2,  # two\n  3\n]\n"),
        ("a: [{b:1},\n{b:2\n}]", "a: [\n  { b: 1 },\n  {\n    b: 2\n  }\n]\n"),
        ("a: 'x' # one\n# two\n 'y'", 'a: "x"  # one\n    # two\n    "y"\n'),
        ("\n\na: 1\n\n\n\nb {\n\nc: 1\n\nd: 2\n\n}\n\n", "a: 1\n\nb {\n  c: 1\n\n  d: 2\n}\n"),
        ("#x \n\na:1#y\nb{#z\n#w\n}#v\n\n#end", "#x\n\na: 1  #y\nb {  #z\n  #w\n}  #v\n\n#end\n"),
        ("a: # why\n1", "# why\na: 1\n"),
        ("layer { a: 1 } # all of it", "layer {  # all of it\n  a: 1\n}\n"),
        ("a: 1 # caf\udce9\r\nb: 2\r\n", "a: 1  # caf\udce9\r\nb: 2\r\n"),
    ],
)
def test_style(text, expected):
    assert format_tree(parse(Source("", text))) == expected
    assert format_tree(parse(Source("", expected))) == expected
