"""Tables of strings, for terminals and notebooks. Whatever came from a dataset stays text in both."""

import base64
import html
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str


def shown_name(name: str) -> str:
    return name if name.isprintable() else repr(name)


def text_table(headings: Sequence[Sequence[str]], rows: Sequence[Sequence[str]], footer: str = "") -> str:
    lines = [*headings, *rows]
    widths = [max(map(_width, cells)) for cells in zip(*lines, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))

    return "\n".join([*(line(cells).rstrip() for cells in lines), footer]).rstrip("\n")


def html_table(headings: Sequence[Sequence[str]], rows: Sequence[Sequence[str | Picture]], footer: str = "") -> str:
    def line(tag: str, cells: Sequence[str | Picture]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{_html(cell)}</{tag}>' for cell in cells) + "</tr>"

    head = "".join(line("th", cells) for cells in headings)
    body = "".join(line("td", cells) for cells in rows)
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    # Without these classes, a notebook typesets whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}<small>{_html(footer)}</small></div>'


def _html(cell: str | Picture) -> str:
    if isinstance(cell, str):
        return html.escape(cell)
    return f'<img src="data:image/png;base64,{base64.b64encode(cell.png).decode()}" alt="{html.escape(cell.caption)}">'


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
