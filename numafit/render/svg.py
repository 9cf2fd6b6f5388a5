"""The few pieces of SVG that our pictures are made of."""

from collections.abc import Iterable
from html import escape

from numafit.phrases import printable

_STYLE = """
text { font: 12px ui-sans-serif, system-ui, "DejaVu Sans", sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 }
.strong { font-weight: 600 }
.faint { fill: #59636e; font-size: 11px }
.middle { text-anchor: middle }
.end { text-anchor: end }
.small { font-size: 9px }
"""


def text(x: float, y: float, content: str, classes: str = "") -> str:
    shown = escape(printable(content))
    return f'<text x="{x:g}" y="{y:g}" class="{classes}">{shown}</text>'


def box(x: float, y: float, width: float, height: float, fill: str, stroke: str = "none") -> str:
    size = f'width="{width:g}" height="{height:g}"'
    return f'<rect x="{x:g}" y="{y:g}" {size} rx="4" fill="{fill}" stroke="{stroke}"/>'


def picture(width: float, height: float, parts: Iterable[str]) -> str:
    size = f'width="{width:g}" height="{height:g}" viewBox="0 0 {width:g} {height:g}"'
    body = "\n".join([box(0, 0, width, height, "#ffffff"), *parts])
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return f"{opening}\n<style>{_STYLE}</style>\n{body}\n</svg>\n"
