"""The lab's day, in real processes: presenting, recording and training."""

from live import started, stream_name
from PIL import Image
from screen import virtual_display
from scripted import Participant, as_raw

from cogstream.train import fit


def test_what_is_recorded_beside_the_presenter_trains_a_model(tmp_path):
    name, pictures, recording = stream_name(), tmp_path / "pictures", tmp_path / "run.vhdr"
    pictures.mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (32, 32), colour).save(pictures / f"{colour}.png")
    design = "--repetitions", 30, "--length", 61, "--catch", 1, "--on", 33, "--off", 17, "--pause", 0.3, "--size", 32
    as_raw((person := Participant()).watch(person.classes(400))).save(amplifier := tmp_path / "amplifier_raw.fif")
    with (
        virtual_display() as env,
        started("replay", amplifier, "--name", name),
        started("present", pictures, "--name", f"{name}-screen", "--unattended", *design, env=env) as present,
        started("record", recording, "--eeg", name, "--markers", f"{name}-screen"),
    ):
        assert present.wait(60) == 0
        assert "Showed 61 of 61 trials" in present.log()
    # The order is new each time, and the audit takes one honest order in a thousand for confounded.
    model = fit(recording, validate=False, allow_confounded=True)
    assert sorted(model.stimuli.ids) == ["blue", "red"]
    assert 40 <= model.training["trials"] <= 60  # the run starts on any receiver, which may not have the EEG yet
