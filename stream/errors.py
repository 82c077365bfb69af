"""The one error that is the user's to fix.

Messages are written once, with the command line's flags. Raised in a Python program, they name its arguments instead.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_RENAMED = {
    "delay": "delay_ms",
    "every": "every_ms",
    "expert": "experts",
    "from": "start",
    "no-check": "check=False",
    "window": "window_ms",
}
_SAME_NAME = (
    "allow-confounded backbone calibrate captioner captions channels classes classifiers depth-model device eeg "
    "events gallery layer learn like markers modalities onsets picks preset prior report rows save-learned split "
    "stimuli trials"
)
_FLAG = re.compile(
    rf"`[^`]*`|(?<![\w/-])--({'|'.join([*_RENAMED, *_SAME_NAME.split()])})(?![\w-])"
    r'(?: (folders|markers|none|cpu|live|paper|"")(?!\w)| [A-Z][A-Z:]{3,}\b)?'
)


class InputError(ValueError):
    """A file, stream or argument cannot be used. The message names the cause and the fix."""

    names_flags = False

    def __init__(self, message: str) -> None:
        super().__init__(message if self.names_flags else _FLAG.sub(_as_argument, message))


@contextmanager
def naming_flags() -> Iterator[None]:
    """While a command runs, errors keep their flags."""
    InputError.names_flags = True
    try:
        yield
    finally:
        InputError.names_flags = False


def _as_argument(match: re.Match[str]) -> str:
    flag, value = match.groups()
    if flag is None:  # a whole command, in code type
        return match[0]
    name = _RENAMED.get(flag, flag.replace("-", "_"))
    if value is None:
        return f"`{name}`"
    return f'`{name}=""`' if value == '""' else f'`{name}="{value}"`'
