import pytest
from live import invoke

from cogstream.stream.errors import InputError
from cogstream.train import fit


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Give today's --delay and --onsets.", "Give today's `delay_ms` and `onsets`."),
        ("Add --classes folders, or --from MODEL.", 'Add `classes="folders"`, or `start`.'),
        ('Give --onsets "" instead.', 'Give `onsets=""` instead.'),
        ("Run `cogstream fetch --from DIR` in a/--events.", "Run `cogstream fetch --from DIR` in a/--events."),
    ],
)
def test_in_python_a_flag_is_named_as_an_argument(written, shown):
    assert str(InputError(written)) == shown


def test_a_command_names_its_flags(simulated, tmp_path):
    with pytest.raises(InputError, match="leave out --prior"):
        invoke("train", simulated.test, "-o", tmp_path / "model", "--prior", "direct")
    with pytest.raises(InputError, match="leave out `prior`"):
        fit(simulated.test, prior="direct")
