"""CUDA. Without a GPU, the meta device stands in: it has no values, so any host sync fails."""

import json
import sys

import commands
import numpy as np
import pytest
import torch
from test_method import SIZES, random_batch
from test_sed import flat, gradient, without_dropout
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sed
from features import FrontEnd
from sedtask.dataset import training_data
from sedtorch import device
from sedtorch.feed import Batch, Feed
from train import MeanTeacher, Settings

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class OneDevice(TorchDispatchMode):
    """The meta device lets a CPU operand through in products, convolutions and indexing."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim]
        assert len({x.device for x in tensors}) <= 1, f"{function} mixes devices"
        if "fused_adam" in str(function):
            return None
        return function(*args, **kwargs or {})


def method_on(where, name, bfloat16=False):
    torch.manual_seed(0)
    network = without_dropout(sed.Network(sed.VARIANTS[name], 10))
    return MeanTeacher(network.to(where), Settings(), SIZES, 16, bfloat16)


def moved(batch, where):
    return Batch(*(x.to(where) for x in batch))


def test_the_stand_in_notices_syncs_and_stray_operands():
    x = torch.ones(2, 2, device="meta")
    with pytest.raises(RuntimeError):
        x.sum().item()
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        x[torch.tensor([0])]


@pytest.mark.parametrize("name", sed.VARIANTS)
def test_a_step_and_inference_stay_on_the_device(name, monkeypatch):
    # Fused Adam has no meta kernel. Its operands are checked, and it is let through.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    method, batch = method_on("meta", name), moved(random_batch(frames=10), "meta")
    with OneDevice():
        losses, prediction = method.step(batch), method.teacher.eval()(batch.mel)
    assert losses.is_meta and losses.shape == (3,) and prediction.strong.shape == (6, 2, 10)


def test_a_device_that_is_not_there_is_named(tiny_corpus):
    assert "choose from cpu" in commands.refusal(
        "train", "--data", tiny_corpus, "--device", "cuda:99"
    )


def test_fast_mode_traces_to_the_same_step(monkeypatch):
    """Dynamo and its autograd on the CPU. Generating code would take minutes and a compiler."""
    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile(f, backend="aot_eager", fullgraph=True)
    )
    batch, results = random_batch(frames=10), []
    for compiled in False, True:
        torch.manual_seed(0)
        network = without_dropout(sed.Network(sed.Variant(conformer_blocks=1, layernorm=True), 10))
        method = MeanTeacher(network, Settings(), SIZES, 16)
        if compiled:
            device.compile_parts([method.student, method.teacher], (sed.CNN, sed.ConformerBlock))
        results.append(
            [method.step(batch), gradient(network), method.teacher.eval()(batch.mel).strong]
        )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.fixture
def no_tf32():
    torch.set_float32_matmul_precision("highest")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@gpu
@pytest.mark.parametrize("name", sed.REPORT)
def test_graphed_steps_equal_the_cpus(name, no_tf32):
    cpu, cuda = method_on("cpu", name), method_on("cuda", name)
    start, step = flat(cpu.student.parameters()), device.Graphed(cuda.step, cuda.optimiser)
    for method in cpu, cuda:
        method.optimiser.param_groups[0]["eps"] = 1e-5  # see test_steps_equal_the_textbook
    for _ in range(5):  # two plain, one recorded, two replayed
        batch = random_batch()
        torch.testing.assert_close(
            step(moved(batch, "cuda")).cpu(), cpu.step(batch), rtol=1e-3, atol=1e-5
        )
    for a, b in (cuda.student, cpu.student), (cuda.teacher, cpu.teacher):
        torch.testing.assert_close(flat(a.buffers()).cpu(), flat(b.buffers()), rtol=1e-2, atol=1e-3)
        a, b = flat(a.parameters()).cpu(), flat(b.parameters())
        assert (a - b).norm() < 0.01 * (b - start).norm()


@gpu
def test_compiled_bfloat16_gives_the_cpus_losses_and_gradients():
    cpu, cuda = method_on("cpu", "layernorm"), method_on("cuda", "layernorm", bfloat16=True)
    device.compile_parts([cuda.student, cuda.teacher], (sed.CNN, sed.ConformerBlock))
    batch = random_batch(frames=626)
    torch.testing.assert_close(
        cuda.step(moved(batch, "cuda")).cpu(), cpu.step(batch), rtol=0.01, atol=1e-4
    )
    a, b = (gradient(method.student).cpu() for method in (cuda, cpu))
    assert (a - b).norm() < 0.1 * b.norm()


@gpu
@pytest.mark.parametrize("name", ["conformer", "plus"])
def test_each_replay_draws_new_dropout_masks_or_filters(name):
    network = sed.Network(sed.VARIANTS[name], 10).cuda()
    method = MeanTeacher(network, Settings(rate=0), SIZES, 16)
    step, batch = device.Graphed(method.step, method.optimiser), moved(random_batch(), "cuda")
    losses = [step(batch) for _ in range(5)]
    assert not torch.allclose(losses[-1], losses[-2])


@gpu
def test_feeding_and_stepping_never_wait_for_the_gpu(tiny_corpus, tmp_path):
    data = training_data(tiny_corpus, tmp_path, FrontEnd())
    feeds = [Feed(data, torch.device(where)) for where in ("cuda", "cpu")]
    method = MeanTeacher(
        sed.Network(sed.VARIANTS["layernorm"], len(data.classes)).cuda(), Settings(), SIZES, 9
    )
    ours, expected = (feed.epoch(SIZES, 3, 0.5, 0.2, np.random.default_rng(0)) for feed in feeds)
    method.step(next(ours))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for last in ours:
            method.step(last)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(moved(last, "cpu"), list(expected)[-1], rtol=0, atol=0)


@gpu
@pytest.mark.parametrize("first, then", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_gpu_and_cpu(first, then, tiny_corpus, tmp_path):
    more = "--steps-per-epoch", 4, "--device"
    with commands.stopped_in_epoch(2):
        commands.run("train", *commands.training(tiny_corpus, tmp_path, *more, first))
    ckpt = commands.train(tiny_corpus, tmp_path, *more, then)
    assert len(torch.load(ckpt)["history"]) == 3
    clip = next((tiny_corpus / "audio/validation/validation").iterdir())
    on_gpu, on_cpu = (sed.load(ckpt, where).frame_scores(clip).values for where in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)
    assert (
        json.loads(commands.succeed("eval", ckpt, "--json", "--cache", tmp_path / "cache"))["clips"]
        == 4
    )
