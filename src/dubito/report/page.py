"""A page: its parts, its template, and how it is written or shown."""

import datetime
import html
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import dubito
from dubito.storage.files import PathLike, write_atomically
from dubito.storage.replacing import REPORT, check_replaceable


class Panel(NamedTuple):
    title: str
    image: str


class Section(NamedTuple):
    title: str
    guide: str
    """How to read its figures."""
    rows: list[list[Panel]]
    legend: bool = True
    wide: bool = False


class WithPage(ABC):
    """Findings that have a page, which a notebook shows."""

    @abstractmethod
    def _page(self) -> str:
        """Its HTML, with every image inside it."""

    def to_html(self, path: PathLike) -> None:
        """Write the report, as one file that needs no other.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        write_page(path, self._page())

    def _repr_html_(self) -> str:
        # In a frame of its own, so that its styles and the notebook's keep apart.
        look = "width: 100%; height: 720px; border: 0; resize: vertical"
        return f'<iframe sandbox srcdoc="{html.escape(self._page())}" style="{look}"></iframe>'


def write_page(path: PathLike, page: str) -> None:
    check_replaceable(path, REPORT)
    write_atomically(path, page)


def dated(source: str | None) -> dict[str, Any]:
    """What a page says of where it comes from."""
    today = datetime.date.today()
    return {"source": source, "date": f"{today.day} {today:%B %Y}", "version": dubito.__version__}


def template(name: str) -> Any:
    """A page's template, by its path in the package. It escapes all that it is given."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("dubito", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)
