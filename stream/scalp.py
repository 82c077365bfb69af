"""Where channels lie on a head seen from above, nose up."""

import math
from functools import lru_cache

import mne

from cogstream.stream.channels import canonical

_MONTAGES = ("easycap-M1", "spherical_1005")  # the 10-10 and the 10-05 system on a sphere; older MNE lacks the second


@lru_cache(maxsize=8)
def positions(names: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    """(right, front) of those `names` that are standard ones. Fpz, T7, Oz and T8 lie on the unit circle."""
    layouts = [_layout(montage) for montage in _MONTAGES if montage in mne.channels.get_builtin_montages()]
    placed = [{name: layout[canonical(name)] for name in names if canonical(name) in layout} for layout in layouts]
    return max(placed, key=len)


def _layout(montage: str) -> dict[str, tuple[float, float]]:
    """The azimuthal equidistant projection around Cz."""
    points = mne.channels.make_standard_montage(montage).get_positions()["ch_pos"]
    polar = {name: (math.atan2(math.hypot(x, y), z), math.atan2(y, x)) for name, (x, y, z) in points.items()}
    rim = polar["Oz"][0]
    return {
        canonical(name): (round(down / rim * math.cos(around), 3), round(down / rim * math.sin(around), 3))
        for name, (down, around) in polar.items()
    }
