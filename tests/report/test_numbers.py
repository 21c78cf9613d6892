from protolint.report.numbers import short_bytes, short_count


def test_short_numbers():
    assert [short_count(n) for n in (950, 999_499, 999_500, 25_050_000)] == [
        "950",
        "999K",
        "1.00M",
        "25.1M",
    ]
    assert [short_bytes(n) for n in (4, 2560, 2**30)] == ["4 B", "2.50 KiB", "1.00 GiB"]
