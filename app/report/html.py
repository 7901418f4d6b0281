"""A page that stands alone: it runs no script and asks for nothing. Text is escaped unless it is `Html`."""

import base64
import html
from collections.abc import Iterable
from pathlib import Path

from fleeting.storage.files import atomic_write

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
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
_VOID = "img", "meta", "link", "br"


class Html(str):
    """Markup that is safe as it stands."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    pairs = "".join(f' {k.rstrip("_").replace("_", "-")}="{html.escape(str(v))}"' for k, v in attributes.items())
    return Html(f"<{name}{pairs}>{''.join(map(_escaped, children))}{f'</{name}>' * (name not in _VOID)}")


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Html:
    lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", name) for name in header)), *lines)


def image(content: bytes, kind: str, words: str) -> Html:
    """`kind` is such as `jpeg`, `png` or `svg+xml`."""
    return tag("img", src=f"data:image/{kind};base64,{base64.b64encode(content).decode()}", alt=words)


def write_page(path: Path, title: str, body: Iterable[Html]) -> None:
    """The parts are written as they come, so a long page need not fit in memory."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", Html(STYLE)),
    )
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.write(f'<!DOCTYPE html>\n<html lang="en">{head}<body>\n')
        file.writelines(f"{_escaped(part)}\n" for part in body)
        file.write("</body></html>\n")


def _escaped(child: object) -> str:
    return child if isinstance(child, Html) else html.escape(str(child))
