import pytest
import torch

from cogstream.decoder.runtime import device as graph
from cogstream.decoder.runtime.device import checked, graphed, replaying

EXAMPLES = (torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]))


def both(a, b):
    return a + b, a * b


def recorder(fault=lambda x: x):
    """Captures as CUDA does: the inputs and outputs are fixed buffers."""

    def capture(function, examples):
        buffers = [example.clone() for example in examples]
        output = function(*buffers)

        def run():
            for old, new in zip(output, function(*buffers), strict=True):
                old.copy_(fault(new))

        return replaying(function, run, buffers, output)

    return capture


@pytest.fixture
def warned(monkeypatch):
    lines = []
    monkeypatch.setattr(graph.log, "warning", lambda text, *args: lines.append(text % args))
    return lines


def test_the_cpu_runs_the_function_itself():
    assert graphed(both, *EXAMPLES) is both


def test_a_later_call_cannot_alter_an_earlier_output(warned):
    replay = checked(recorder(), both, EXAMPLES, 1e-4)
    first = replay(torch.ones(2), torch.ones(2))
    replay(*EXAMPLES)
    assert replay is not both and not warned
    assert [x.tolist() for x in first] == [[2, 2], [1, 1]]


def test_another_shape_is_run_eagerly_and_not_broadcast():
    replay = checked(recorder(), both, EXAMPLES, 1e-4)
    assert [x.tolist() for x in replay(torch.ones(1), torch.ones(1))] == [[2], [1]]


@pytest.mark.parametrize("fault", [lambda x: x * 1.001, lambda x: x * torch.nan, torch.zeros_like])
def test_the_eager_path_takes_over_from_a_graph_that_differs(fault, warned):
    assert checked(recorder(fault), both, EXAMPLES, 1e-4) is both
    assert len(warned) == 1 and "both differs" in warned[0]


def test_the_eager_path_takes_over_when_capture_fails(warned):
    def capture(function, examples):
        raise RuntimeError("operation not permitted when stream is capturing")

    assert checked(capture, both, EXAMPLES, 1e-4) is both
    assert "not permitted" in warned[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_graph_follows_its_inputs(warned):
    a, b = (example.cuda() for example in EXAMPLES)
    replay = graphed(both, a, b)
    assert replay is not both and not warned
    assert [x.tolist() for x in replay(b, b)] == [[6, 8], [9, 16]]
