import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from live import invoke, run
from setuptools import Distribution

from cogstream.stream.errors import InputError
from cogstream.stream.messages import DEFAULT_ENDPOINT
from cogstream.tools.commands import options

ROOT = Path(__file__).parents[2]


def test_a_mistake_exits_2_with_one_message(tmp_path):
    result = run("replay", tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "holds no recordings" in result.stderr


def test_mistakes_are_named_and_cost_no_file(simulated, tmp_path):
    (precious := tmp_path / "run1.fif").write_bytes(b"a recording")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            ("train", tmp_path / "no.fif", "-o", tmp_path / "model"): "There is no file",
            ("train", simulated.training, "-o", precious): "not overwritten",
            ("record", tmp_path / "x.fif"): "BrainVision",
            ("serve", simulated.model, "--bind", f"tcp://127.0.0.1:{taken.getsockname()[1]}"): "already in use",
            ("decode", simulated.model, simulated.test, "--learn", "--save-learned", precious): "never overwrites",
        }
        for arguments, cause in cases.items():
            with pytest.raises(InputError, match=cause):
                invoke(*arguments)
    assert precious.read_bytes() == b"a recording"


def test_help_and_subscribers_import_nothing_heavy():
    code = "import sys, cogstream.tools.cli; from cogstream.stream import subscribe; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "mne", "pylsl"} & set(modules)
    assert options.ENDPOINT == DEFAULT_ENDPOINT


def test_the_version_is_the_project_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert invoke("--version").split() == ["cogstream", version]


def test_every_package_goes_into_the_wheel(monkeypatch):
    monkeypatch.chdir(ROOT)
    project = Distribution()
    project.parse_config_files()
    project.set_defaults()
    folders = {path.parent for top in ("stream", "decoder", "train", "tools") for path in (ROOT / top).rglob("*.py")}
    assert set(project.packages) >= {".".join(("cogstream", *folder.relative_to(ROOT).parts)) for folder in folders}
