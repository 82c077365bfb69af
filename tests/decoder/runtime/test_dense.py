import pytest
import torch
from torch.nn.functional import linear

from cogstream.decoder.runtime import dense as module
from cogstream.decoder.runtime.dense import dense, dense_each, has_bfloat16


def example(n_outputs, n_inputs):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in [(3, n_inputs), (n_outputs, n_inputs), (n_outputs,)]]


def gone(*_, **__):
    raise AttributeError("'_OpNamespace' 'mkldnn' object has no such attribute")


def transposed(weight, _):
    return weight.T.reshape(weight.shape)


@pytest.fixture
def tried_anew():
    module._onednn_works.cache_clear()
    yield
    module._onednn_works.cache_clear()


@pytest.mark.parametrize("change", [{}, {"_onednn_linear": gone}, {"_onednn_packed": transposed}])
def test_the_result_survives_a_change_to_torchs_private_operators(change, tried_anew, monkeypatch):
    for name, replacement in change.items():
        monkeypatch.setattr(module, name, replacement)
    monkeypatch.setattr(module, "_LEAST_LARGE", 1)
    monkeypatch.setattr(module, "_mkl_is_slow", lambda: True)
    x, weight, bias = example(7, 5)
    torch.testing.assert_close(dense(weight, bias, 3, relu=True)(x), linear(x, weight, bias).relu())
    torch.testing.assert_close(module.linear(x, weight), x @ weight.T)
    assert not (change and has_bfloat16(torch.device("cpu")))


@pytest.mark.parametrize("mkl_is_slow", [False, True])
def test_each_input_gets_its_own_map_on_either_kind_of_processor(mkl_is_slow, monkeypatch):
    monkeypatch.setattr(module, "_LEAST_LARGE", 1)
    monkeypatch.setattr(module, "_mkl_is_slow", lambda: mkl_is_slow)
    x, weight, bias = example(7, 5)
    found = dense_each([(weight, bias), (-weight, 2 * bias)], 3)(torch.stack([x.T, 3 * x.T]).mT)
    torch.testing.assert_close(found, torch.stack([linear(x, weight, bias), linear(3 * x, -weight, 2 * bias)]))


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_reduced_precision_errs_by_under_a_thousandth_at_any_scale(size):
    x, weight, bias = (size * each for each in example(1100, 500))
    expected, layer = linear(x, weight, size * bias), dense(weight, size * bias, 1, reduced=True)
    assert layer(x).dtype == torch.float32
    assert ((layer(x) - expected) / size**2).norm() < 1e-3 * (expected / size**2).norm()


def test_reduced_precision_maps_zero_to_the_bias():
    _, weight, bias = example(1100, 500)
    torch.testing.assert_close(dense(weight, bias, 1, relu=True, reduced=True)(torch.zeros(1, 500))[0], bias.relu())


def test_a_small_matrix_keeps_full_precision():
    x, weight, bias = example(200, 100)
    torch.testing.assert_close(dense(weight, bias, 1, reduced=True)(x), linear(x, weight, bias), atol=1e-4, rtol=0)
