"""The linter against the files in tests/cases."""

import json
import shutil
from pathlib import Path

import pytest

import protolint
from tests.rules.fixing import assert_fixes_converge

FOLDER = Path(__file__).with_name("cases")
CASES = [json.loads(line) for line in (FOLDER / "expected.jsonl").read_text("utf-8").splitlines()]


def cases(*expectations):
    chosen = [case for case in CASES if case["expect"] in expectations]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: Path(case["file"]).stem)


@pytest.fixture(autouse=True)
def among_the_cases(monkeypatch):
    monkeypatch.chdir(FOLDER)


@cases("clean")
def test_a_near_miss_is_quiet(case):
    found = protolint.check(case["file"], dialect="bvlc")
    assert [each for each in found if each.severity != "note"] == []
    blobs = protolint.analyze(case["file"], phase="test").blobs
    for name, shape in (case.get("shapes") or {}).items():
        assert blobs[name] == tuple(shape)


@cases("error", "warning")
def test_a_mistake_is_found_in_its_place_and_named(case):
    severity = "note" if case.get("note_is_enough") else case["expect"]
    ranges = [case["lines"], *case.get("or_lines", [])]
    texts = [
        f"{found.message} {found.help}".lower()
        for found in protolint.check(case["file"], dialect="bvlc")
        if found.severity == severity and any(a <= found.line <= b for a, b in ranges)
    ]
    assert any(all(word.lower() in text for word in case["mention"]) for text in texts), texts


@cases("error", "warning")
def test_a_mistake_gets_no_findings_of_other_rules(case):
    found = protolint.check(case["file"], dialect="bvlc")
    assert len({each.name for each in found if each.severity != "note"}) <= 1, found


@cases("error", "warning")
def test_the_fixes_of_a_mistake_converge(case, tmp_path):
    assert_fixes_converge(shutil.copy(case["file"], tmp_path), dialect="bvlc")
