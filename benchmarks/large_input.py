"""Checking very large files: ten times the input should take at most ten times as long."""

from collections.abc import Callable

from benchmarks.harness import PROTOLINT, Bench, number, print_heading, print_row

_INPUT = 'layer { name: "b0" type: "Input" top: "b0" input_param { shape { dim: [1, 4, 8, 8] } } }'


def _convolutions(count: int, fields: str = "", between: str = "\n") -> str:
    layers = (
        f'layer {{ name: "b{index + 1}" type: "Convolution" bottom: "b{index}" top: "b{index + 1}"'
        f" convolution_param {{ num_output: 4 kernel_size: 1 {fields} }} }}"
        for index in range(count)
    )
    return between.join([_INPUT, *layers])


# Each row's text at a tenth of its size, or at its full size, 10,000.
_ROWS: dict[str, Callable[[int], str]] = {
    "10,000 convolutions": _convolutions,
    "The same on one line": lambda size: _convolutions(size, between=" "),
    "The same with 30,000 errors": lambda size: _convolutions(size, "pda: 0 strid: 1 group: 1.0"),
    "A name of 5 MB": lambda size: f'name: "{"x" * 500 * size}" {_INPUT}',
    "A number of 50,000 digits": lambda size: _convolutions(1, f"pad: {'9' * 5 * size}"),
}


def run(bench: Bench) -> None:
    print_heading("Input", "a tenth, ms", "all, ms")
    for row, text in _ROWS.items():
        if bench.wants(row):
            print_row(row, *(number(_time_check(bench, text(size))) for size in (1_000, 10_000)))


def _time_check(bench: Bench, text: str) -> float:
    (bench.folder / "net.prototxt").write_text(text)
    return bench.time_command(*PROTOLINT, "check", "--exit-zero", "net.prototxt")
