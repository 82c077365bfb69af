"""Results for a person to read: in the terminal, and as a page."""

from pathlib import Path

from cogstream.stream.errors import InputError
from cogstream.stream.files import check_writable


def check_report_path(path: Path) -> None:
    """Refuse before the work a name that is no page's, such as a recording's."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the report's file, such as --report {path / 'report.html'}.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: name it {path.parent / path.stem}.html.")
    check_writable(path)
