"""What every stage reports: a finding at a span, perhaps with an edit that mends it."""

from enum import StrEnum
from typing import NamedTuple

from protolint.source import Span


class Severity(StrEnum):
    ERROR = "error"  # Caffe would abort, or its behaviour is undefined.
    WARNING = "warning"  # Caffe runs, and the result is almost surely not what was meant.
    NOTE = "note"  # Worth knowing.


class Edit(NamedTuple):
    """Replace a range of the finding's source."""

    start: int
    end: int
    text: str


class Fix(NamedTuple):
    """A fix is safe when there is only one thing that the text can mean."""

    title: str
    edits: tuple[Edit, ...]
    safe: bool

    @classmethod
    def replace(cls, span: Span, text: str, title: str, *, safe: bool) -> "Fix":
        return cls(title, (Edit(span.start, span.end, text),), safe)

    @classmethod
    def change_to(cls, span: Span, word: str, *, quote: str = "", safe: bool = False) -> "Fix":
        return cls.replace(span, quote + word + quote, f"Change to `{word}`", safe=safe)


class Label(NamedTuple):
    """Another place that takes part in a finding, possibly in another file."""

    span: Span
    text: str


class Finding(NamedTuple):
    """Code in `rules/` leaves `rule` empty; earlier stages name the rule they report under."""

    message: str
    span: Span
    rule: str = ""
    label: str = ""  # Printed under the span.
    help: str | None = None
    fix: Fix | None = None
    related: tuple[Label, ...] = ()
    severity: Severity | None = None  # Overrides the rule's.
