import re

import pytest

import protolint
from protolint.errors import UsageError
from protolint.project.discovery import find_files
from protolint.project.settings import Project
from tests.project.samples import CLEAN, ERROR, SOLVER, WARNING, write

DATA = 'layer { name: "d" type: "Data" top: "data" data_param { source: "db" batch_size: 4 } }'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(path, **arguments):
    return [found.name for found in protolint.check(path, **arguments)]


def found_files(*paths, **flags):
    found = find_files(paths or ["."], Project(**flags))
    return [path.replace("\\", "/") for path in found.files]


def test_the_nearest_configuration_wins_whole():
    write(dict.fromkeys(["net.prototxt", "a/net.prototxt", "b/net.prototxt"], WARNING))
    write(
        {
            "protolint.toml": 'ignore = ["F202"]',
            "pyproject.toml": '[tool.protolint]\ndialect = "bvlc"',
            "a/pyproject.toml": '[tool.protolint]\nexclude = ["x"]',
            "b/pyproject.toml": '[project]\ndependencies = ["protolint-caffe"]',
        }
    )
    assert names("net.prototxt") == names("b/net.prototxt") == []
    assert names("a/net.prototxt") == ["custom-layer-type"]


def test_arguments_override_the_configuration():
    write({"protolint.toml": 'dialect = "bvlc"', "net.prototxt": WARNING})
    assert names("net.prototxt") == ["unknown-layer-type"]
    assert names("net.prototxt", dialect="auto") == ["custom-layer-type"]


@pytest.mark.parametrize(
    ("config", "flags", "is_on"),
    [
        ('select = ["F"]', {}, False),
        ('select = ["N1"]', {}, True),
        ('select = ["ALL"]\nignore = ["N"]', {}, False),
        ('select = ["unknown-bottom"]\nignore = ["N"]', {}, True),
        ('select = ["N101"]\nignore = ["unknown-bottom"]', {}, False),
        ('select = ["N101"]', {"ignore": ["N"]}, False),
        ('ignore = ["N101"]', {"select": ["N"]}, True),
        ('ignore = ["N101"]', {"ignore": ["F"]}, False),
        ('per-file-ignores = { "old/" = ["N101"] }', {}, False),
        ('per-file-ignores = { "*.prototxt" = ["N101"] }', {"select": ["N101"]}, False),
        ('per-file-ignores = { "/net.prototxt" = ["N101"] }', {}, True),
    ],
)
def test_which_rules_are_on(config, flags, is_on):
    write({"protolint.toml": config})
    disabled = Project(**flags).disabled_rules("old/net.prototxt")
    assert ("unknown-bottom" not in disabled) == is_on
    assert "invalid-syntax" not in disabled


def test_input_shapes_reach_a_net_through_its_solver():
    config = '[inputs]\n"net.prototxt" = { data = [4, 3, "?", 5] }'
    write({"protolint.toml": config, "net.prototxt": DATA, "solver.prototxt": SOLVER})
    for path in ("net.prototxt", "solver.prototxt"):
        assert protolint.analyze(path, phase="train").blobs == {"data": (4, 3, None, 5)}
    given = {"data": (1, 1, 2, 2)}
    assert protolint.analyze("net.prototxt", inputs=given).blobs == given


@pytest.mark.parametrize("setting", ['exclude = ["net.*"]', 'per-file-ignores."net.*" = ["N"]'])
def test_a_solvers_net_is_under_its_own_settings(setting):
    write({"net.prototxt": ERROR, "solver.prototxt": SOLVER})
    assert "unknown-bottom" in names("solver.prototxt")
    write({"protolint.toml": setting})
    assert "unknown-bottom" not in names("solver.prototxt")


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (
            "per_file_ignores = {}",
            "unknown key `per_file_ignores`; did you mean `per-file-ignores`?",
        ),
        ("[lint]\nselect = []", "unknown key `lint`; expected select, ignore"),
        ('ignore = ["unknown-botom"]', "`ignore`: unknown rule `unknown-botom`; did you mean"),
        ('exclude = "old"', "`exclude`: expected a list of strings"),
        ('exclude = ["[z-a]\\\\"]', "`exclude`:"),
        ('dialect = "SSD"', "did you mean `ssd`?"),
        ('proto = "my.proto"', "there is no file"),
        ("inputs = { data = [1, 3] }", "`inputs`: expected positive sizes"),
        ('inputs."a" = { data = [true] }', "`inputs`: expected positive sizes"),
        ("select = [", "not valid TOML"),
        ("\udcff\udcfea\0", "UTF-16"),
    ],
)
def test_a_bad_configuration_is_named(config, complaint):
    write({"protolint.toml": config, "net.prototxt": CLEAN})
    with pytest.raises(UsageError, match=rf"protolint\.toml: .*{re.escape(complaint)}"):
        protolint.check("net.prototxt")


def test_a_configuration_as_windows_saves_it():
    write({"protolint.toml": '\ufeff# caf\udce9\r\nignore = ["F202"]\r\n', "net.prototxt": WARNING})
    assert names("net.prototxt") == []


def test_a_walk_respects_gitignore_include_and_exclude():
    kept = ["a.prototxt", "b.prototxt.txt", "m.pt", "sub/keep.gen.prototxt", "模型 1/c.prototxt"]
    left = ["x.txt", "a.gen.prototxt", "build/a.prototxt", "old/a.prototxt", "sub/own.prototxt"]
    write(dict.fromkeys([*kept, *left, ".git/a.prototxt", "mine.prototxt"], CLEAN))
    write(
        {
            ".gitignore": "# output\r\nbuild/\r\n*.gen.prototxt\r\n!\r\n",
            ".git/info/exclude": "mine.*",
            "sub/.gitignore": "!keep.*\n/own.prototxt",
            "sub/more.gen.prototxt": CLEAN,
            "protolint.toml": 'include = ["*.pt"]\nexclude = ["old"]',
        }
    )
    assert found_files() == kept
    assert found_files("sub") == ["sub/keep.gen.prototxt"]
    assert found_files("build", "x.txt", "./x.txt") == ["build/a.prototxt", "x.txt"]
    assert found_files("old/a.prototxt", "old", "a.prototxt", exclude=["a.*"]) == []


@pytest.mark.parametrize("path", ["net.prototxt", 'a [1]/"模板*".prototxt', "#1.prototxt"])
def test_a_template_is_told_the_line_that_excludes_it(path):
    write({path: CLEAN.replace("8, 8", "${SIZE}, {{size}}"), "other.prototxt": CLEAN})
    write({"protolint.toml": 'exclude = ["old"]', "old/net.prototxt": CLEAN})
    [found] = protolint.check(path)
    line = found.help[found.help.index("exclude =") :]
    assert found.fix is None
    write({"protolint.toml": line})
    assert found_files() == ["other.prototxt"]
