"""Every rule's page: its examples, its fixes, and the reference that is made from it."""

import re
from pathlib import Path

import pytest

import protolint
from protolint.cli import main
from protolint.report.reference import FAMILIES, PAGES, summary
from protolint.rules import all_rules
from tests.rules.examples import write_example
from tests.rules.fixing import assert_fixes_converge

RULES = all_rules()
DOCS = Path(__file__).parents[2] / "docs"
each_rule = pytest.mark.parametrize("name", sorted(RULES))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each_rule
def test_the_bad_example_raises_the_rule_and_its_fixes_converge(name):
    path, options = write_example(RULES[name].page, "-")
    assert name in [found.name for found in protolint.check(path, **options)]
    assert_fixes_converge(path, **options)


@each_rule
def test_the_good_example_is_quiet(name):
    path, options = write_example(RULES[name].page, "+")
    found = protolint.check(path, **options)
    assert [each for each in found if each.severity != "note" or each.name == name] == []


def test_rules_have_distinct_codes_and_short_summaries():
    assert len({rule.code for rule in RULES.values()}) == len(RULES)
    for rule in RULES.values():
        assert re.fullmatch(f"[{''.join(FAMILIES)}][0-9]{{3}}", rule.code)
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", rule.name)
        assert len(summary(rule.page)) <= 100, rule.name


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_current(name):
    is_current = (DOCS / name).read_text("utf-8") == PAGES[name]()
    assert is_current, "run: python -m protolint.report.reference docs"


@pytest.mark.parametrize("spelling", ["zero-weights", "W101", "w101", "zero_weights"])
def test_the_command_prints_a_page(spelling, capsys):
    assert main(["rule", spelling]) == 0
    page = capsys.readouterr().out
    assert page.startswith("# zero-weights\n\n`W101`, note.")
    assert "weight_filler" in page


def test_the_command_lists_every_rule(capsys):
    assert main(["rule"]) == 0
    listed = re.findall(r"^  \w+  (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert sorted(listed) == sorted(RULES)


def test_the_command_suggests_a_name(capsys):
    assert main(["rule", "zero-weight"]) == 2
    assert "did you mean `zero-weights`?" in capsys.readouterr().err


def test_a_page_spells_out_invisible_characters(capsys):
    main(["rule", "odd-space"])
    assert "\\xa0" in capsys.readouterr().out
