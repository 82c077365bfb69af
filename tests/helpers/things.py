"""A simulated subject's raw files, written again in THINGS-EEG2's other forms by the recipes that made those."""

import pickle

import mne
import numpy as np
import torch

from cogstream.decoder.preprocessing.whitening import inverse_root, noise_covariance


def mne_epochs(path, tmin=-0.2, tmax=1.0, **options):
    content = np.load(path, allow_pickle=True).item()
    raw = mne.io.RawArray(
        content["raw_eeg_data"], mne.create_info(content["ch_names"], content["sfreq"], content["ch_types"])
    )
    events = mne.find_events(raw, shortest_event=1)
    return mne.Epochs(raw, events[events[:, 2] != 99999], tmin=tmin, tmax=tmax, picks="eeg", preload=True, **options)


def write_preprocessed(subject, folder, form):
    """`form` is nice, ubp or official. Returns the new subject folder."""
    folder.mkdir(parents=True)
    whitener = None
    for split in ("training", "test"):
        epochs = mne_epochs(subject / f"ses-01/raw_eeg_{split}.npy")
        epochs.reorder_channels(sorted(epochs.ch_names))
        if form == "official":
            epochs.pick([name for name in epochs.ch_names if name[0] in "OP"]).resample(100).crop(None, 0.79)
        data = epochs.get_data()[..., : None if form == "official" else 300][..., 0 if form == "official" else 50 :]
        whitener = inverse_root(noise_covariance(data)) if whitener is None else whitener
        data = (whitener @ data)[np.argsort(epochs.events[:, 2], kind="stable")]
        data = data.reshape(epochs.events[:, 2].max(), -1, *data.shape[1:])
        rest = {"ch_names": epochs.ch_names, "times": epochs.times[:300]}
        if form == "official":
            np.save(folder / f"preprocessed_eeg_{split}.npy", {"preprocessed_eeg_data": data, **rest})
        elif form == "nice":
            (folder / f"preprocessed_eeg_{split}.npy").write_bytes(
                pickle.dumps({"preprocessed_eeg_data": data, **rest}, 4)
            )
        else:
            content = {"eeg": data.astype(np.float16), "img": np.array([["a.jpg"]]), **rest}
            torch.save(content, folder / f"{split[:5]}.pt", pickle_protocol=5)
    return folder
