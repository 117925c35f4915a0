import numpy as np
import pytest
import textbook
import torch
import torch.nn.functional as F
from torch import nn

import sed
from sedtorch.augment import FilterAugment
from sedtorch.dropout import HalfDropout
from sedtorch.winograd import convolve


def load_weights(values, module):
    """The reference implementations keep keys and values in one matrix."""
    halves = [h for v in values for h in (v.chunk(2) if v.shape == (1024, 128) else [v])]
    return textbook.copy_weights(halves, module)


def pair(name, classes=10):
    """Our network and the textbook's with the same weights, both without dropout."""
    theirs, ours = (
        textbook.Model(name, classes, dropout=0),
        sed.Network(sed.VARIANTS[name], classes),
    )
    for norm in theirs.modules():
        if isinstance(norm, nn.LayerNorm | nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(norm.weight, 1, 0.2), nn.init.normal_(norm.bias, 0, 0.2)
    load_weights([ours.scale.low, ours.scale.high, *theirs.state_dict().values()], ours)
    return without_dropout(ours), theirs


def without_dropout(network):
    for module in network.modules():
        if isinstance(module, HalfDropout):
            module.forward = torch.clone
    return network


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def gradient(network):
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in network.parameters())


def random_mel(clips, frames=626):
    return (3 * torch.randn(clips, frames, 128)).exp().clamp_max(1e4).half()


def golden_file(path):
    arrays = {name: torch.tensor(array).float() for name, array in np.load(path).items()}
    return arrays, [name for name in arrays if name.startswith("w/") and "num_batches" not in name]


@torch.no_grad()
def test_golden_crnn(shared):
    golden, names = golden_file(shared / "golden/crnn.npz")
    network = sed.Network(sed.VARIANTS["baseline"], 10).eval()
    network.scale = nn.Identity()
    load_weights([golden[name] for name in names], network)
    outputs = network.cnn(golden["input"]), *network(golden["input"])
    for name, output in zip(("cnn", "strong", "weak"), outputs, strict=True):
        torch.testing.assert_close(output, golden[name], rtol=1e-5, atol=1e-5)


@torch.no_grad()
def test_golden_conformer_block(shared):
    golden, names = golden_file(shared / "golden/conformer_block.npz")
    order = (
        "ff1.fn.norm",
        "ff1.fn.fn",
        "attn.norm",
        "attn.fn",
        "conv",
        "ff2.fn.norm",
        "ff2.fn.fn",
        "post",
    )
    weights = [golden[name] for start in order for name in names if name[2:].startswith(start)]
    block = load_weights(weights, sed.ConformerBlock(layernorm=False)).eval()
    torch.testing.assert_close(block(golden["input"]), golden["output"], rtol=1e-5, atol=1e-5)


def test_parameter_counts():
    counts = [len(flat(sed.Network(sed.VARIANTS[name], 10).parameters())) for name in sed.REPORT]
    assert counts == [1_112_420, 3_416_164, 3_416_164, 3_418_212]


@pytest.mark.parametrize("name", sed.REPORT)
def test_outputs_gradients_and_statistics_equal_the_textbook(name):
    torch.manual_seed(0)
    (ours, theirs), mel = pair(name), random_mel(2)
    for training in True, False:
        outputs = ours.train(training)(mel), theirs.train(training)(textbook.scaled(mel.float()))
        torch.testing.assert_close(tuple(outputs[0]), outputs[1], rtol=1e-4, atol=2e-5)
        for strong, weak in outputs if training else ():
            (strong.square().mean() + weak.log().mean()).backward()
    assert (gradient(ours) - gradient(theirs)).norm() < 1e-4 * gradient(theirs).norm()


def test_recomputed_pieces_use_the_same_dropout_masks():
    """With the masks fixed a block is linear in its gate's layer, so w · ∂y/∂w is y itself."""
    torch.manual_seed(0)
    block = sed.Network(sed.VARIANTS["baseline"], 10).cnn.blocks[0]
    y = block(torch.randn(2, 626, 128, 1))
    y.square().sum().backward()
    product = sum((p * p.grad).sum() for p in block.linear.parameters())
    torch.testing.assert_close(product, 2 * y.square().sum(), rtol=1e-3, atol=0)


@torch.no_grad()
def test_positions_are_clamped_beyond_their_reach():
    torch.manual_seed(0)
    theirs, x = nn.Sequential(nn.LayerNorm(128), textbook.Attention()), torch.randn(1, 530, 128)
    torch.testing.assert_close(
        load_weights(theirs.state_dict().values(), sed.Attention())(x), theirs(x)
    )


@pytest.mark.parametrize(
    "name, before_head", [("baseline", 1), ("conformer", 0), ("dropout", 1), ("layernorm", 0)]
)
@torch.no_grad()
def test_dropout_is_exactly_where_the_recipe_puts_it(name, before_head):
    torch.manual_seed(0)
    network, dropped = sed.Network(sed.VARIANTS[name], 10), {}
    for place, module in network.named_modules():
        if isinstance(module, HalfDropout):
            module.register_forward_hook(
                lambda _, x, y, p=place: dropped.update({p: (y == 0).float().mean()})
            )
    network(random_mel(2, 122))
    assert (
        list(dropped) == [f"cnn.blocks.{n}.dropout" for n in range(7)] + ["dropout"] * before_head
    )
    assert all(abs(share - 0.5) < 0.03 for share in dropped.values())
    mel = random_mel(2, 122)
    without_dropout(network)
    assert torch.equal(network(mel).strong, network(mel).strong)  # so there is no other


@torch.no_grad()
def test_plus_has_layernorms_frames_without_dropout_and_slower_statistics():
    torch.manual_seed(0)
    (ours, theirs), mel = pair("layernorm"), random_mel(2, 42)
    plus = sed.Network(sed.VARIANTS["plus"], 10)
    plus.augment.eval()
    plus.load_state_dict({k: v for k, v in ours.state_dict().items() if "head.attend" not in k})
    expected, _ = theirs(textbook.scaled(mel.float()))
    torch.testing.assert_close(plus(mel).strong, expected, rtol=1e-4, atol=2e-5)
    first = plus.cnn.blocks[0]
    mean = first.conv(plus.scale(mel)[:, None]).mean((0, 2, 3))
    torch.testing.assert_close(first.norm.running_mean, 0.1 * mean)


def head_of_plus(classes):
    """With its layer taken out, so that its input is the logits."""
    head = sed.Network(sed.VARIANTS["plus"], classes).head
    head.detect = nn.Identity()
    return head


def test_linear_softmax_by_hand():
    logits = torch.tensor([[[0.8, 0.5, 0], [0.2, 0.5, 0], [0, 0.5, 0]]]).logit().requires_grad_()
    weak = head_of_plus(3)(logits).weak
    torch.testing.assert_close(weak, torch.tensor([[0.68, 0.5, 0]]))
    weak.sum().backward()  # a clip's label raises its loud frame and lowers its quiet one
    assert logits.grad[0, :, 0].sign().tolist() == [1, -1, 0] and logits.grad.isfinite().all()


def test_weak_masking_drops_a_class_at_any_threshold_that_its_clip_misses():
    torch.manual_seed(0)
    head, logits = head_of_plus(5), 2 * torch.randn(20, 30, 5) + 4 * torch.randn(20, 1, 5)
    (strong, weak), masked = head(logits), head.eval()(logits)
    assert torch.equal(strong, logits.sigmoid()) and torch.equal(masked.weak, weak)
    for threshold in 0.3, 0.5, 0.8:
        expected = (strong > threshold) & (weak > threshold)[:, None]
        assert torch.equal(masked.strong > threshold, expected)
        assert 0 < expected.sum() < (strong > threshold).sum()


def test_filter_augment_is_four_straight_bands_within_6_decibels():
    torch.manual_seed(0)
    mel = random_mel(300, 2).float() + 1
    decibels = 20 * (FilterAugment()(mel) / mel).log10()
    torch.testing.assert_close(decibels[:, 0], decibels[:, 1], rtol=0, atol=1e-4)
    curves = decibels[:, 0].numpy()
    assert np.abs(curves).max() <= 6.001 and abs(curves.mean()) < 0.3
    assert curves[:, [0, -1]].std(0) == pytest.approx(12**0.5, rel=0.1)  # uniform on ±6
    counts = []
    for curve in curves:
        bent = np.flatnonzero(np.abs(np.diff(curve, 2)) > 1e-4) + 1
        edges = bent[np.diff(bent, prepend=-1) > 1]  # an edge between two bins bends both
        assert len(bent) <= 6 and np.diff([0, *edges, 127]).min() >= 5
        counts.append(len(edges))
    assert max(counts) == 3 and np.mean(counts) > 2.9


@pytest.mark.parametrize("name", sed.VARIANTS)
@torch.no_grad()
def test_only_plus_draws_a_filter_and_only_in_training(name):
    network, mel = without_dropout(sed.Network(sed.VARIANTS[name], 10)), random_mel(2, 10)
    assert torch.equal(network(mel).strong, network(mel).strong) == (name != "plus")
    assert torch.equal(network.eval()(mel).strong, network(mel).strong)


def test_half_dropout_has_the_statistics_of_dropout():
    torch.manual_seed(0)
    dropout, x = HalfDropout(), torch.ones(4001, 65, requires_grad=True)
    y = dropout(x)
    y.sum().backward()
    assert (
        y.unique().tolist() == [0, 2] and torch.equal(x.grad, y) and not torch.equal(y, dropout(x))
    )
    bits = y.detach().flatten()[: 4000 * 64].view(4000, 64) - 1  # a column per bit of a word
    assert bits.mean(0).abs().max() < 0.07  # 4.4 standard errors
    assert (bits.T @ bits / 4000 - torch.eye(64)).abs().max() < 0.08
    assert dropout.eval()(x) is x


@pytest.mark.parametrize("height, width", [(4, 4), (156, 8), (12, 16), (6, 4)])
def test_winograd_equals_the_convolution_in_float64(height, width):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(64, 5, 3, padding=1), torch.randn(2, 64, height, width, requires_grad=True)
    exact = F.conv2d(x.double(), conv.weight.double(), conv.bias.double(), padding=1)
    results = [
        (y, *torch.autograd.grad(y.square().sum(), [x, conv.weight]))
        for y in (convolve(conv, x), exact)
    ]
    for ours, expected in zip(*results, strict=True):
        assert (ours - expected).norm() < 5e-6 * expected.norm()
