"""What a report is made of, and how it is written: one page that needs no other file and runs no script.

Everything here is plain text. The template escapes it, so no section has to.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import jinja2
from matplotlib.figure import Figure

from cogstream.stream.files import atomic
from cogstream.stream.pictures import open_picture
from cogstream.stream.terminal import printable
from cogstream.train.audit.result import Table

_THUMBNAIL = 160  # pixels


class Plot(NamedTuple):
    title: str
    caption: str
    figure: Figure

    @property
    def source(self) -> str:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None, "Type": None})
        return _data_url("svg+xml", buffer)


class Pair(NamedTuple):
    """A stimulus, and the picture that was generated for it."""

    name: str
    shown: str
    generated: str

    @classmethod
    def of(cls, name: str, shown: Path, generated: Path) -> Self:
        return cls(name, _thumbnail(shown), _thumbnail(generated))


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    pairs: Sequence[Pair] = ()
    notes: Sequence[str] = ()  # in small print, at the end


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    warnings: Sequence[Section]  # they stand above everything, the title too
    sentences: Sequence[str]  # the headline, then whatever qualifies it
    about: Mapping[str, str]
    sections: Sequence[Section]
    simulated: bool

    def write(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=_without_control_characters,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        text = environment.get_template("report.html").render(page=self)
        with atomic(path) as scratch:
            scratch.write_text(text, "utf-8")


def _without_control_characters(value: object) -> object:
    """The template's own markup is a subclass of `str`, and keeps its line breaks."""
    return printable(value) if type(value) is str else value


def _thumbnail(path: Path) -> str:
    picture, buffer = open_picture(path), io.BytesIO()
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(buffer, "JPEG", quality=85)
    return _data_url("jpeg", buffer)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
