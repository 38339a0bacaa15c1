"""What every HTML page shares. A page needs no other file, no script and no network."""

from pathlib import Path
from typing import Any

import jinja2

from common.evaluation.wording import counted, figure, listed, percent
from common.io.files import atomic_path

PAGE = "report.html"


def render_page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("common.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listed": listed, "counted": counted, "figure": figure, "percent": percent}
    return environment.get_template(template).render(**values)


def write_page(path: Path, page: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")  # File names need not be Unicode.
