"""HTML pages that fetch nothing, and their charts."""

from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from monai_mvfusion.files import StrPath, write_bytes, write_text

FIGURES = "figures"
_PRINT_DPI = 300

# One for all pages, so that each template is compiled once.
_PAGES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def write_page(path: StrPath, template: str, **content: Any) -> None:
    write_text(path, _PAGES.get_template(template).render(**content))


def embedded(figures: Mapping[str, Figure], *, beside: StrPath | None = None) -> dict[str, str]:
    """Each figure as the source of an <img>. With `beside`, a page's path, also as SVG and PNG files in figures/."""
    sources = {}
    for name, figure in figures.items():
        svg = _rendered(figure, format="svg", metadata={"Date": None})
        sources[name] = data_uri("image/svg+xml", svg)
        if beside:
            figure.set_layout_engine("none")  # laid out already
            folder = Path(beside).parent / FIGURES
            write_bytes(folder / f"{name}.svg", svg)
            write_bytes(folder / f"{name}.png", _rendered(figure, format="png", dpi=_PRINT_DPI))
    return sources


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def _rendered(figure: Figure, **options: Any) -> bytes:
    stream = BytesIO()
    figure.savefig(stream, **options)
    return stream.getvalue()
