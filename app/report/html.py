"""Builds self-contained HTML pages, which run no script and load nothing from elsewhere.

Every value is escaped unless it is an `Html`, so that a user's text can never become markup.
"""

import base64
import html
from collections.abc import Iterable
from pathlib import Path

from fleeting.storage.files import atomic_write

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1040px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin-bottom: .1em } h2 { font-size: 1.2em; margin-top: 1.8em } h3 { font-size: 1em; margin: 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
svg { display: block; max-width: 100%; height: auto } svg text { font-size: 11px; fill: #444 }
figure { margin: 0 } figcaption, .faint { color: #595959; font-size: .87em } img { display: block }
.note { background: #fff4dc; border-left: 4px solid #e69f00; padding: .4em .8em }
.row { display: flex; flex-wrap: wrap; gap: .4em 2em; align-items: flex-start } .tight { gap: .4em }
.card { border-top: 1px solid #ddd; padding: .7em 0; break-inside: avoid; content-visibility: auto;
  contain-intrinsic-size: auto 250px }
.card p { margin: .1em 0 .4em } blockquote { margin: 0; padding: .6em 1em; background: #f4f4f4 }
"""
_VOID_ELEMENTS = "img", "meta", "link", "br"  # these have no closing tag


class Html(str):
    """Markup that is safe as it stands, and is not escaped again."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Return an element, with its children and the values of its attributes escaped.

    In the names of attributes, `class_` stands for `class`, and `text_anchor` for `text-anchor`.
    """
    markup = f"<{name}"
    for keyword, value in attributes.items():
        attribute = keyword.rstrip("_").replace("_", "-")
        markup += f' {attribute}="{html.escape(str(value))}"'
    markup += ">" + "".join(map(_escape, children))
    if name not in _VOID_ELEMENTS:
        markup += f"</{name}>"
    return Html(markup)


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Html:
    """Return a table with one row of headings."""
    return tag("table", _table_row("th", header), *(_table_row("td", row) for row in rows))


def image(content: bytes, image_format: str, alt_text: str) -> Html:
    """Return an image that is embedded in the page. `image_format` is a MIME subtype, such as "jpeg" or "svg+xml"."""
    return tag("img", src=f"data:image/{image_format};base64,{base64.b64encode(content).decode()}", alt=alt_text)


def write_page(path: Path, title: str, body: Iterable[Html]) -> None:
    """Write a page. The parts of `body` are written as they come, so a long page need not fit in memory."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_SECURITY_POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("link", rel="icon", href="data:,"),  # or else a browser asks for favicon.ico
        tag("title", title),
        tag("style", Html(STYLE)),
    )
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.write(f'<!DOCTYPE html>\n<html lang="en">{head}<body>\n')
        file.writelines(f"{_escape(part)}\n" for part in body)
        file.write("</body></html>\n")


def _table_row(cell_tag: str, cells: Iterable[object]) -> Html:
    return tag("tr", *(tag(cell_tag, cell) for cell in cells))


def _escape(child: object) -> str:
    return child if isinstance(child, Html) else html.escape(str(child))
