import subprocess
import sys

from tests.project.samples import CLEAN

PROGRAM = """
import sys
before = set(sys.modules)
from protolint.cli import main
status = main(["check", "net.prototxt"])
print(*set(sys.modules) - before, file=sys.stderr)
sys.exit(status)
"""
SLOW = {
    *("asyncio", "concurrent", "difflib", "json", "subprocess", "tomllib", "zipfile"),
    *("protolint.graph.drift", "protolint.lsp", "protolint.runtime", "protolint.syntax.brackets"),
}


def test_a_clean_check_imports_lark_and_nothing_slow(tmp_path):
    (tmp_path / "net.prototxt").write_text(CLEAN)
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = set(done.stderr.split())
    packages = {name.partition(".")[0] for name in imported}
    # Lark imports the last two if they are installed.
    assert packages - sys.stdlib_module_names - {"regex", "atomicwrites"} == {"protolint", "lark"}
    assert not imported & SLOW
