"""Showing users' text in messages."""


def quoted(text: str) -> str:
    """A piece of a file, made short and safe to show on a terminal."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def printable(text: str) -> str:
    """The text with line ends and terminal escape codes spelled out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
