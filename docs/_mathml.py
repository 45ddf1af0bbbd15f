"""Typeset formulas as MathML when the manual is built, so that it works offline."""

import html
import re

from latex2mathml.converter import convert

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_page_content(page_html: str, **_: object) -> str:
    """Replace each formula that the arithmatex extension has marked."""
    return _FORMULA.sub(
        lambda match: convert(
            html.unescape(match[2]), display="block" if match[1] == "div" else "inline"
        ),
        page_html,
    )
