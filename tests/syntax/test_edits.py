from protolint.findings import Edit, Fix
from protolint.syntax.edits import apply_edits, compatible


def fix(*edits):
    return Fix("", tuple(Edit(*edit) for edit in edits), safe=True)


def test_edits_refer_to_the_original_text():
    assert apply_edits("abcd", [Edit(3, 4, "xy"), Edit(0, 1, ""), Edit(2, 2, "-")]) == "b-cxy"


def test_new_lines_end_as_the_others_do():
    assert apply_edits("a\r\nb\r\n", [Edit(0, 0, "c\n")]) == "c\r\na\r\nb\r\n"


def test_a_fix_that_clashes_waits_whole():
    first, touching = fix((2, 5, "x")), fix((5, 6, "y"))
    overlapping, repeated = fix((8, 9, ""), (4, 5, "z")), fix((2, 5, "x"))
    assert compatible([first, overlapping, repeated, touching]) == [first, touching]


def test_two_insertions_at_one_place_clash():
    assert len(compatible([fix((1, 1, "a")), fix((1, 1, "b"))])) == 1
