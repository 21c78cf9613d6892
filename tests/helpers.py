"""Shortcuts for tests that start from text."""

from textwrap import dedent

from protolint.analysis import analyze_source
from protolint.graph.model import State
from protolint.options import Options
from protolint.source import Source


def analysis_of(text, state=None, path="net.prototxt", **options):
    return analyze_source(Source(path, dedent(text)), Options(**options), state)


def graph_of(text, phase="TEST", **options):
    analysis = analysis_of(text, State(phase), **options)
    analysis.graphs[0].diagnostics = analysis.diagnostics
    return analysis.graphs[0]


def rules_in(text, **options):
    """The names of the rules that a text raises, in file order."""
    return [found.name for found in analysis_of(text, **options).diagnostics]


def layer(kind, bottoms, tops, fields="", name=None):
    """`bottoms` and `tops` are names with spaces between. By default, its first top names it."""
    blobs = [f'bottom: "{x}"' for x in bottoms.split()] + [f'top: "{x}"' for x in tops.split()]
    name = name or (tops or kind).split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {fields} }}\n'
