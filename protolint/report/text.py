"""Keeping text from users' files inert when it is printed."""


def printable(text: str) -> str:
    """Spell out control characters, line ends, invisible marks and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else _spelt(character) for character in text
    )


def _spelt(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
