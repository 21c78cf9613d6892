import json
import os
from pathlib import Path

import jsonschema
import pytest

from protolint.project.lint import lint
from protolint.project.settings import Project
from protolint.report.machine import RENDERERS
from protolint.source import Source
from tests.project.samples import CLEAN, ERROR, PASTED, WARNING


def output(form, *texts, path="模型 1/a,b.prototxt"):
    analyses = [lint(Source(path, text), Project()) for text in texts]
    return RENDERERS[form]([found for analysis in analyses for found in analysis.diagnostics])


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    monkeypatch.delenv("CI_PROJECT_DIR", raising=False)


def test_json_has_ruffs_fields():
    [found] = json.loads(output("json", ERROR))
    place = {"location": {"row": 10, "column": 11}, "end_location": {"row": 10, "column": 16}}
    assert found.items() >= {"code": "N101", "severity": "error", **place}.items()
    assert found["filename"] == str(Path("模型 1/a,b.prototxt").absolute())
    assert found["fix"]["applicability"] == "unsafe"
    assert found["fix"]["edits"] == [{"content": '"data"', **place}]


def test_sarif_results_point_at_their_rule_and_place():
    [run] = json.loads(output("sarif", WARNING, ERROR))["runs"]
    result = run["results"][1]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "N101"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "%E6%A8%A1%E5%9E%8B%201/a%2Cb.prototxt"},
        "region": {"startLine": 10, "startColumn": 11, "endLine": 10, "endColumn": 16},
    }


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="needs sarif-schema-2.1.0.json")
@pytest.mark.parametrize("texts", [[], [WARNING, ERROR, PASTED, CLEAN + CLEAN, "\ufeff" + CLEAN]])
def test_sarif_follows_the_published_schema(texts):
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text("utf-8"))
    jsonschema.validate(json.loads(output("sarif", *texts)), schema)


def test_a_github_annotation_is_one_line_whatever_the_names_hold():
    text = ERROR.replace('"relu"', r'"x\n::error::50%\033"')
    [line] = output("github", text).splitlines()
    properties = "title=protolint (N101 unknown-bottom),file=模型 1/a%2Cb.prototxt,line=10,col=11"
    assert line.startswith(f"::error {properties},endLine=10,endColumn=16::")
    assert r"x\n::error::50%25\x1b" in line


def test_gitlab_fingerprints_differ_and_survive_a_move():
    def fingerprints(*texts):
        return [issue["fingerprint"] for issue in json.loads(output("gitlab", *texts))]

    assert len(set(fingerprints(ERROR, ERROR))) == 2
    assert fingerprints(ERROR) == fingerprints("\n\n" + ERROR)


@pytest.mark.parametrize("form", ["json", "sarif", "gitlab"])
def test_bytes_that_are_not_utf8_make_valid_json(form):
    text = ERROR.replace('"relu"', '"caf\udce9"').replace('"data"', '"dat\udce9"')
    document = json.loads(output(form, text.replace('"dta"', '"dat"'), path="caf\udce9.prototxt"))
    assert rb"caf\\xe9" in json.dumps(document, ensure_ascii=False).encode("utf-8")
