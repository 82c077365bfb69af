"""Choosing a device, and the proof that the fake GPU catches what a real one would."""

import numpy as np
import pytest
import torch
from fake_gpu import CUDA, fake_gpu

from cogstream.decoder.runtime import device as devices
from cogstream.decoder.runtime import device as graph
from cogstream.decoder.runtime.device import CPU, choose_device, device_for_experts, explaining_memory
from cogstream.stream.errors import InputError

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."


@pytest.fixture
def warned(monkeypatch):
    lines = []
    for module in (devices, graph):
        monkeypatch.setattr(module.log, "warning", lambda text, *args: lines.append(text % args))
    return lines


def test_a_working_gpu_is_the_default_except_for_small_experts(warned):
    with fake_gpu():
        assert choose_device() == device_for_experts(None, large=True) == CUDA
        assert device_for_experts(None, large=False) == CPU
        assert device_for_experts("cuda:0", large=False) == CUDA
    assert not warned


@pytest.mark.parametrize(
    ("gpu", "needs_gb", "cause"),
    [
        ({"fault": NO_KERNELS}, 1, "no kernel image is available for execution on the device"),
        ({"gigabytes": 0}, 1, "its memory is full"),
        ({"gigabytes": 4}, 6.5, "it has 4.0 GB free, and this needs 6.5"),
    ],
)
def test_an_unusable_gpu_is_passed_over_with_a_message_or_refused_if_named(gpu, needs_gb, cause, warned):
    with fake_gpu(**gpu):
        assert choose_device(None, needs_gb) == CPU
        with pytest.raises(InputError, match=cause):
            choose_device("cuda:0", needs_gb)
        assert devices._probe.cache_info().misses == 1
    assert len(warned) == 1 and cause in warned[0]


@pytest.mark.parametrize(("name", "cause"), [("gpu", "not a device"), ("meta", "not run on"), ("cuda:7", "no such")])
def test_a_wrong_name_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        choose_device(name)


def test_mps_is_taken_where_it_exists(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no Apple GPU"):
        choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_probe", lambda _: None)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 8 * devices.GB)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 0)
    assert choose_device("mps").type == "mps"


def test_only_running_out_of_memory_gets_the_advice():
    with pytest.raises(InputError, match=r"It ran out of memory\. Buy"), explaining_memory("It", "Buy more."):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), explaining_memory("It", "Buy more."):
        torch.ones(2) + torch.ones(3)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.nn.Linear(3, 1)(x), "same device"),
        (lambda x: torch.ones(3)[x.long()], "same device"),
        (lambda x: torch.randn(3, device=x.device, generator=torch.Generator()), "generator"),
        (lambda x: (x * 2).numpy(), "to numpy"),
        (lambda x: np.mean(np.asarray(x[1:])), "to numpy"),
        (lambda x: x.double(), "float64"),
        (lambda x: x.new_empty(2**29), "out of memory"),
    ],
)
def test_the_fake_gpu_catches_a_planted_bug(bug, message):
    with fake_gpu(gigabytes=1), pytest.raises((RuntimeError, TypeError), match=message):
        bug(torch.ones(3, device="cuda"))


@pytest.mark.parametrize(
    "bug",
    [
        lambda x: x / x.max().item(),
        lambda x: x if x.any() else -x,
        lambda x: x[x > 0],
        lambda x: x + torch.tensor([1.0], device=x.device),
        lambda x: x.cpu().cuda(),
    ],
)
def test_the_fake_gpu_catches_a_planted_wait_during_capture(bug, warned):
    with fake_gpu():
        assert graph.graphed(bug, torch.ones(3, device="cuda")) is bug
    assert "not permitted when stream is capturing" in warned[0]


def test_a_graph_follows_its_inputs_and_runs_no_python(warned):
    calls = []

    def double(x):
        calls.append(x)
        return (2 * x).sum(), x[1:] + 1

    with fake_gpu() as gpu:
        replay = graph.graphed(double, torch.ones(3, device="cuda"))
        calls.clear()
        total, rest = replay(torch.arange(3.0).cuda())
        assert (total.item(), rest.tolist(), rest.device) == (6, [2, 3], CUDA)
    assert (calls, warned, gpu.replays) == ([], [], 2)
