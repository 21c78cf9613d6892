"""Limits on input, far above real use. Past one, a file gets a single finding."""

from protolint.findings import Finding
from protolint.source import Span

MAX_FILE_BYTES = 10 * 2**20
MAX_TOKENS = 1_000_000  # A `name: value` field counts as one.
MAX_NESTING = 100
MAX_DIMS = 100  # In one shape. Caffe allows 32.
MAX_LAYERS = 50_000
MAX_LAYERS_IN_ALL_STATES = 150_000
MAX_TEST_NETS = 100
MAX_FINDINGS = 50_000


class LimitError(Exception):
    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.finding = Finding(message, span, "limit-exceeded")


class Findings(list[Finding]):
    """A list that refuses to grow past the limit."""

    def append(self, finding: Finding) -> None:
        if len(self) >= MAX_FINDINGS:
            message = f"the file has more than {MAX_FINDINGS:,} problems; the first: "
            raise LimitError(message + self[0].message, self[0].span)
        super().append(finding)
