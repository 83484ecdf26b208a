"""Put users' text into Markdown so that it stays text."""

import re


def text(value: object) -> str:
    """One line in which no character is markup, and no address becomes a link.

    >>> text("<b>a|b</b>")
    '&#60;b&#62;a&#124;b&#60;/b&#62;'
    """
    line = " ".join(str(value).split())
    return re.sub(
        r"(?<![^\W_])_|_(?![^\W_])|[\\`*{}\[\]<>#|!&$~@]|^[-+=]|(?<=^\d)[.)](?=\s)|:(?=/)|(?<=www)\.",
        lambda m: f"&#{ord(m[0])};",
        line,
    )


def block(value: str, language: str = "text") -> str:
    """A code block whose fence is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", value))])
    return f"{fence}{language}\n{value.strip()}\n{fence}"
