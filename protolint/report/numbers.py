"""Large numbers in few characters."""


def short_count(number: int) -> str:
    """950, 25.0K, 1.23G"""
    return _scaled(number, 1000, ("", "K", "M", "G", "T", "P"))


def short_bytes(number: int) -> str:
    """512 B, 2.81 MiB"""
    return _scaled(number, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def _scaled(number: int, base: int, units: tuple[str, ...]) -> str:
    value, power = float(number), 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / base, power + 1
    decimals = (value < 99.95) + (value < 9.995) if power else 0
    return f"{value:.{decimals}f}{units[power]}"
