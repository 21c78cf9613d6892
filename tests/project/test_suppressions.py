import pytest
from hypothesis import given

from protolint.analysis import analyze_source
from protolint.project.fix import fix_all
from protolint.project.lint import lint
from protolint.project.rewrite import formatted
from protolint.project.settings import Project
from protolint.project.suppressions import suppression_edit, suppression_edits
from protolint.source import Source
from protolint.syntax.edits import apply_edits
from protolint.syntax.parser import parse
from tests.project.generated import files
from tests.project.samples import CLEAN, WARNING

IGNORE = "# protolint: ignore[custom-layer-type]"
LAYER = 'layer {\n  name: "relu"'


def diagnostics(text, **flags):
    return lint(Source("net.prototxt", text), Project(**flags)).diagnostics


def names(text, **flags):
    return [found.name for found in diagnostics(text, **flags)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('Warp"', f'Warp"  {IGNORE}'),
        ('Warp"', 'Warp"  # ours #protolint:ignore [F202] and why'),
        ('  type: "Opt', f'  {IGNORE}\n  type: "Opt'),
        (LAYER, f"{IGNORE}\n# More to say.\n\n{LAYER}"),
        (LAYER, f'layer {{  {IGNORE}\n  name: "relu"'),
        ('"out"', '"out"  # protolint: file-ignore[F2]'),
    ],
)
def test_where_a_comment_holds(old, new):
    assert names(WARNING.replace(old, new)) == []


@pytest.mark.parametrize(
    "text",
    [f"{IGNORE}\n{WARNING}", WARNING.replace('"relu"', f'"relu" {IGNORE}'), WARNING + IGNORE],
)
def test_a_comment_elsewhere_is_unused(text):
    assert sorted(names(text)) == ["custom-layer-type", "unused-ignore"]


def test_a_string_is_no_comment():
    assert names(f'name: "# protolint: file-ignore[F202]"\n{WARNING}') == ["custom-layer-type"]


def test_a_comment_for_a_rule_that_did_not_run_is_not_unused():
    assert names(f"{IGNORE}\n{CLEAN}", ignore=["F202"]) == []
    assert names(f"# protolint: file-ignore[unloaded-layer]\n{CLEAN}") == []


@pytest.mark.parametrize("directive", ["ignore", "ignore[]", "ignor[F202]", "disable", "ignore[x]"])
def test_a_malformed_comment_is_reported(directive):
    assert names(f"# protolint: {directive}\n{CLEAN}") == ["invalid-ignore"]


def test_prose_is_no_directive():
    assert names(f"# protolint: passes since March\n{CLEAN}") == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  # protolint: ignore[N101, F202, N102]", "  # protolint: ignore[F202]"),
        (f"  {IGNORE}\n  # protolint: ignore[N101, N102] why", f"  {IGNORE}"),
        (f"  {IGNORE}  # protolint: ignore[N101]", f"  {IGNORE}"),
    ],
)
def test_unused_names_can_be_removed(before, after):
    source = Source("net.prototxt", WARNING.replace('Warp"', f'Warp"{before}'))
    assert fix_all(source, Project(), unsafe=True).text == WARNING.replace('Warp"', f'Warp"{after}')


def test_the_analysis_that_training_rests_on_hears_no_comment():
    source = Source("net.prototxt", "# protolint: file-ignore[ALL]\n" + CLEAN + CLEAN)
    assert not lint(source, Project()).errors
    assert analyze_source(source, Project(ignore=["ALL"]).options(source.path)).errors


def test_the_edits_for_an_editor():
    [found] = diagnostics(WARNING)
    tree = parse(found.span.source)
    here, everywhere = suppression_edit(tree, found), suppression_edit(tree, found, whole_file=True)
    assert apply_edits(WARNING, [here]) == WARNING.replace('Warp"', f'Warp"  {IGNORE}')
    assert apply_edits(WARNING, [everywhere]) == IGNORE.replace("ig", "file-ig") + "\n" + WARNING


@given(files)
def test_added_comments_silence_every_finding_even_after_formatting(file):
    source = Source("net.prototxt", file[1])
    edits = suppression_edits(parse(source), lint(source, Project()).diagnostics)
    text = apply_edits(source.text, edits)
    assert names(text) == []
    assert set(names(formatted(Source("net.prototxt", text)))) <= {"unused-ignore"}
