import logging
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from cogstream.stream.lsl import confine_discovery

confine_discovery()
os.environ["MNE_LOGGING_LEVEL"] = "ERROR"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers share the cores
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_logging():
    """A command that ran in this process has set up logging, which the next test must not inherit."""
    log = logging.getLogger("cogstream")
    log.setLevel(logging.NOTSET)
    log.handlers.clear()
    log.propagate = True


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    if "COGSTREAM_TEST_DATA" not in os.environ:
        pytest.skip("COGSTREAM_TEST_DATA is not set")
    return Path(os.environ["COGSTREAM_TEST_DATA"])


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """A small simulated participant at 250 Hz, with 32-wide image, text and depth targets and a `live` model.

    Its test split is 60 trials of the 20 stimuli in `gallery`, in one file of 20 s.
    """
    from cogstream.train import fit, simulation

    folder = tmp_path_factory.mktemp("simulated")
    stimuli = simulation.random_stimuli(60, 3, 20, {"image": 32, "text": 32, "depth": 32})
    subject = simulation.simulate(folder, stimuli, simulation.Design(test_repetitions=3, sfreq=250, strength=2))
    found = SimpleNamespace(
        subject=subject,
        training=subject / "ses-01/raw_eeg_training.npy",
        test=subject / "ses-01/raw_eeg_test.npy",
        stimuli=folder / "train-stimuli.safetensors",
        gallery=folder / "test-stimuli.safetensors",
        model=folder / "model.safetensors",
    )
    fit(subject, found.stimuli, validate=False).save(found.model)
    return found
