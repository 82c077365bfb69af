import errno
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from cogstream.decoder.runtime.tensors import read_metadata, read_tensors, write_tensors
from cogstream.stream.errors import InputError
from cogstream.stream.files import save_or_rescue


def saver(value):
    return lambda path: write_tensors(path, {"x": np.full(50_000, value, np.float32)}, {"value": str(value)})


def test_tensors_outlive_a_file_that_is_copied_over_theirs(tmp_path):
    served, other = tmp_path / "served", tmp_path / "other"
    saver(1)(served)
    saver(2)(other)
    tensors, _ = read_tensors(served, "model")
    if sys.platform == "linux":  # a mapping is also what makes Windows refuse to replace the file
        assert str(served) not in Path("/proc/self/maps").read_text()
    shutil.copyfile(other, served)
    assert (tensors["x"] == 1).all() and read_metadata(served, "model") == {"value": "2"}


def rescued(path):
    with pytest.raises(InputError, match="Nothing is lost") as raised:
        save_or_rescue(saver(2), path)
    return Path(re.search(r"saved as (.*)\.$", str(raised.value))[1])


def test_work_is_saved_beside_a_file_that_is_locked(tmp_path, monkeypatch):
    path, replace = tmp_path / "model.safetensors", Path.replace
    save_or_rescue(saver(1), path)

    def as_on_windows(scratch, target):
        if target == path:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    copy = rescued(path)
    assert set(tmp_path.iterdir()) == {path, copy}
    assert [read_metadata(file, "model")["value"] for file in (path, copy)] == ["1", "2"]


def test_work_is_saved_at_home_when_its_disk_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    copy = rescued(tmp_path / "unplugged" / "model.safetensors")
    assert copy.parent == tmp_path and (read_tensors(copy, "model")[0]["x"] == 2).all()
