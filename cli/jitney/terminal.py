"""Makes other people's text safe to print."""


def printable(text: str) -> str:
    """One line, with control characters spelled out so that none can steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)
