import random
import subprocess

import pytest

from protolint.report.diff import diff
from protolint.report.style import Style


@pytest.mark.parametrize("seed", range(12))
def test_git_applies_it(seed, tmp_path):
    rng = random.Random(seed)
    old = [rng.choice(["}\n", "layer {\r\n", f"top: {n}\n"]) for n in range(rng.choice([3, 700]))]
    new = list(old)
    for _ in range(rng.choice([1, 40])):
        start = rng.randrange(len(new) + 1)
        new[start : start + rng.choice([0, 1, 150])] = ["new\n"] * rng.choice([1, 2, 150])
    before, after = ("".join(lines) + rng.choice(["", "end"]) for lines in (old, new))
    file = tmp_path / "模型 1.prototxt"
    file.write_bytes(before.encode())
    patch = diff(file.name, before, after, Style()).encode()
    subprocess.run(["git", "apply", "-p0"], input=patch, cwd=tmp_path, check=True)
    assert file.read_bytes() == after.encode()


def test_a_small_change_to_a_long_file_is_a_small_diff():
    before = "".join(f"layer {{\n  top: {n}\n}}\n" for n in range(200))
    text = diff("a", before, before.replace("top: 150\n", "top: x\n"), Style())
    assert text.splitlines()[2] == "@@ -449,7 +449,7 @@"
    assert len(text.splitlines()) == 11


def test_a_diff_is_exact_in_a_pipe_and_inert_on_a_terminal():
    assert "+\x1b[2J\r\n" in diff("a", "", "\x1b[2J\r\n", Style())
    assert "+\\x1b[2J\n" in diff("a", "", "\x1b[2J\r\n", Style(is_terminal=True))
