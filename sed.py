"""The network: a CNN, conformer blocks or a GRU, and a dense head (section 3.2 of the report).

`VARIANTS` holds the report's four rows and a fifth. `load` gives a trained `Detector`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from features import FrontEnd, LogScale
from sedtask import boxes
from sedtask.console import InputError, log
from sedtask.decode import median_filter
from sedtask.events import FrameScores
from sedtask.export import Detection, event_list
from sedtask.scan import Source, scan
from sedtorch import checkpoint
from sedtorch.augment import FilterAugment
from sedtorch.device import choose, in_pieces, inference_batch, precision, upload
from sedtorch.dropout import HalfDropout
from sedtorch.feed import Mels
from sedtorch.winograd import convolve

WIDTH = 128  # of the CNN's output and of the conformer


@dataclass(frozen=True)
class Variant:
    conformer_blocks: int = 4  # 0: the official baseline's GRU instead
    dropout: bool = False  # one dropout layer before the head
    layernorm: bool = False  # one more LayerNorm in each feed-forward module
    # Beyond the report. The defaults are its method.
    cnn_dropout: bool = True
    momentum: float = 0.99  # of the CNN's batch norm: the newest batch's share in its statistics
    decay: bool = False  # the learning rate falls to 0 over the second half of the run
    linear_softmax: bool = False  # in place of attention pooling; it brings weak masking
    filter_augment: bool = False  # in training, a random gain over the mel axis


VARIANTS = {
    "baseline": Variant(conformer_blocks=0, dropout=True),
    "conformer": Variant(),
    "dropout": Variant(dropout=True),
    "layernorm": Variant(layernorm=True),
    "plus": Variant(  # beyond the report: see docs/results.md
        layernorm=True,
        cnn_dropout=False,
        momentum=0.1,
        decay=True,
        linear_softmax=True,
        filter_augment=True,
    ),
}
REPORT = "baseline", "conformer", "dropout", "layernorm"  # what `--variant all` trains


class Prediction(NamedTuple):
    strong: Tensor  # (batch, frames, classes): is the class active in this frame?
    weak: Tensor  # (batch, classes): is it anywhere in the clip?


class ConvBlock(nn.Module):
    """Convolution, batch norm, gate, dropout, pooling.

    For speed alone, channels come last, `convolve(conv, x)` stands for `conv(x)`, and
    `in_pieces(f, x)` for `f(x)`.
    """

    def __init__(self, inputs: int, outputs: int, pool: tuple[int, int], variant: Variant) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel_size=3, padding=1)
        self.conv.get_parameter("bias").requires_grad_(False)  # batch norm cancels it
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=variant.momentum)
        self.linear = nn.Linear(outputs, outputs)
        self.dropout = HalfDropout() if variant.cnn_dropout else nn.Identity()
        self.pool = nn.AvgPool2d(pool)

    def forward(self, x: Tensor) -> Tensor:  # (batch, time, mels, channels)
        x = self.norm(convolve(self.conv, rearrange(x, "b t f c -> b c t f")))
        return in_pieces(self.gate_and_pool, rearrange(x, "b c t f -> b t f c"))

    def gate_and_pool(self, x: Tensor) -> Tensor:
        x = self.linear(x) * x.sigmoid()  # the baseline calls this GLU; it is not the usual one
        x = self.pool(rearrange(self.dropout(x), "b t f c -> b c t f"))
        return rearrange(x, "b c t f -> b t f c")


class CNN(nn.Module):
    """The official baseline's seven blocks. They pool time by 4 and the 128 mel bins to one."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        channels = [1, 16, 32, 64, 128, 128, 128, WIDTH]
        pools = [(2, 2)] * 2 + [(1, 2)] * 5  # (time, mels)
        shapes = zip(channels[:-1], channels[1:], pools, strict=True)
        self.blocks = nn.Sequential(*(ConvBlock(*shape, variant) for shape in shapes))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:  # (batch, 626, 128) to (batch, 156, WIDTH)
        return self.blocks(x[..., None]).mean(dim=2).float()


class GRU(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(WIDTH, WIDTH, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:  # (batch, frames, WIDTH) to (batch, frames, 2 * WIDTH)
        with precision(x, bfloat16=False):  # cuDNN would take float16, where gradients underflow
            return self.gru(x)[0]


def feed_forward(layernorm: bool) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(WIDTH),
        nn.LayerNorm(WIDTH) if layernorm else nn.Identity(),  # the report's addition: two in a row
        nn.Linear(WIDTH, 4 * WIDTH),
        nn.SiLU(),
        nn.Linear(4 * WIDTH, WIDTH),
    )


class Attention(nn.Module):
    """Self-attention with relative positions (Shaw et al., 2018): q_i · (k_j + E[i - j])."""

    def __init__(self, heads: int = 8, size: int = 64, reach: int = 512) -> None:
        super().__init__()
        self.heads, self.size, self.reach = heads, size, reach
        self.norm = nn.LayerNorm(WIDTH)
        self.query = nn.Linear(WIDTH, heads * size, bias=False)
        self.key = nn.Linear(WIDTH, heads * size, bias=False)
        self.value = nn.Linear(WIDTH, heads * size, bias=False)
        self.out = nn.Linear(heads * size, WIDTH)
        self.positions = nn.Embedding(2 * reach + 1, size)

    def forward(self, x: Tensor) -> Tensor:  # (batch, frames, WIDTH)
        x = self.norm(x)
        q, k, v = (
            rearrange(project(x), "b t (h d) -> b h t d", h=self.heads)
            for project in (self.query, self.key, self.value)
        )
        q = q * self.size**-0.5
        frame = torch.arange(x.shape[1], device=x.device)
        distance = (frame[:, None] - frame).clamp(-self.reach, self.reach)
        position = self.positions(distance + self.reach)
        logits = q @ k.mT + einsum(q, position, "b h i d, i j d -> b h i j")
        return self.out(rearrange(logits.softmax(dim=-1) @ v, "b h t d -> b t (h d)"))


class Convolution(nn.Module):
    """Pointwise, GLU, depthwise over time, batch norm, swish, pointwise."""

    def __init__(self, inner: int = 2 * WIDTH, kernel: int = 31) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Linear(WIDTH, 2 * inner)
        # 2-D with a side of one: only that form has channels-last kernels, which are 4x faster.
        self.depthwise = nn.Conv2d(inner, inner, (kernel, 1), padding="same", groups=inner)
        self.batch_norm = nn.BatchNorm2d(inner)
        self.project = nn.Linear(inner, WIDTH)

    def forward(self, x: Tensor) -> Tensor:  # (batch, frames, WIDTH)
        x = F.glu(self.expand(self.norm(x)))
        x = self.batch_norm(self.depthwise(rearrange(x, "b t c -> b c t 1")))
        return self.project(F.silu(rearrange(x, "b c t 1 -> b t c")))


class ConformerBlock(nn.Module):
    """Gulati et al. (2020), equation 1. Each module normalises its own input."""

    def __init__(self, layernorm: bool) -> None:
        super().__init__()
        self.before = feed_forward(layernorm)
        self.attention = Attention()
        self.convolution = Convolution()
        self.after = feed_forward(layernorm)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:  # (batch, frames, WIDTH)
        x = x + self.before(x) / 2
        x = x + self.attention(x)
        x = x + self.convolution(x)
        x = x + self.after(x) / 2
        return self.norm(x)


def weighted_mean(strong: Tensor, weight: Tensor) -> Tensor:  # over the frames of each clip
    weight = weight.clamp_min(1e-7)
    return (strong * weight).sum(1) / weight.sum(1)


class AttentionPooling(nn.Module):
    """Frame and clip probabilities. Weak labels reach the frames only through this pooling."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.detect = nn.Linear(width, classes)
        self.attend = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Prediction:  # (batch, frames, width)
        with precision(x, bfloat16=False):  # bfloat16 is too coarse for probabilities
            strong = self.detect(x).sigmoid()  # (batch, frames, classes)
            weight = self.attend(x).softmax(-1)  # over classes, as in DCASE 2021
            return Prediction(strong, weak=weighted_mean(strong, weight))


class LinearSoftmaxPooling(nn.Module):
    """Beyond the report: a frame's weight is its own probability (Wang et al., arXiv 1810.09050).

    Attention over classes must give the frames without events to some class, and weak labels then
    teach that class to fire in them. Here a class weighs them only as far as it fires in them.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.detect = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Prediction:  # (batch, frames, width)
        with precision(x, bfloat16=False):
            strong = self.detect(x).sigmoid()
        weak = weighted_mean(strong, weight=strong)
        if not self.training:  # weak masking: a threshold that the clip misses, its frames miss too
            strong = strong.minimum(weak[:, None])
        return Prediction(strong, weak)


class Network(nn.Module):
    def __init__(self, variant: Variant, classes: int, norm: str = "bin", mels: int = 128) -> None:
        super().__init__()
        self.variant = variant
        self.augment = FilterAugment() if variant.filter_augment else nn.Identity()
        self.scale = LogScale(norm, mels)
        self.cnn = CNN(variant)
        blocks = [ConformerBlock(variant.layernorm) for _ in range(variant.conformer_blocks)]
        self.encoder = nn.Sequential(*blocks) if blocks else GRU()
        self.dropout = HalfDropout() if variant.dropout else nn.Identity()
        pooling = LinearSoftmaxPooling if variant.linear_softmax else AttentionPooling
        self.head = pooling(WIDTH if blocks else 2 * WIDTH, classes)

    def forward(self, mel: Tensor) -> Prediction:  # linear mel: (batch, 626, 128)
        mel = self.augment(mel)  # in the report's rows, the identity
        x = self.cnn(self.scale(mel))  # (batch, 156, WIDTH)
        return self.head(self.dropout(self.encoder(x)))


@torch.no_grad()
def predict(network: Network, mels: Iterable[Tensor], bfloat16: bool = False) -> Prediction:
    """Run batches of windows through the network in eval mode. The results are on the CPU."""
    training, results = network.training, []
    network.eval()
    for mel in mels:
        with precision(mel, bfloat16):
            results.append(network(mel))
    network.train(training)
    return Prediction(*(torch.cat(part).cpu() for part in zip(*results, strict=True)))


def clip_scores(network: Network, mels: Mels, bfloat16: bool = False) -> FrameScores:
    """The unfiltered frame scores of a whole split."""
    windows = predict(network, mels, bfloat16).strong.numpy()
    return mels.clips.front_end.framing.stitch(windows, mels.clips.counts)


@dataclass(frozen=True)
class Detector:
    """A trained network, with its front end and its decoder."""

    network: Network
    front_end: FrontEnd
    classes: list[str]
    device: torch.device
    median: int
    boxes: list[boxes.Setting] | None  # if given, they decode in place of the median filter

    def events(
        self, audio: Source, sample_rate: int | None = None, threshold: float = 0.5
    ) -> list[Detection]:
        """What happens when in a file, or in an array of samples at `sample_rate`."""
        return event_list(self.frame_scores(audio, sample_rate), self.classes, threshold)

    def frame_scores(self, audio: Source, sample_rate: int | None = None) -> FrameScores:
        """The scores that `events` applies its threshold to, a row per 64 ms."""
        (scores,) = self.each([audio], sample_rate)
        if isinstance(scores, InputError):
            raise scores
        return scores

    def each(
        self, recordings: Iterable[Source], sample_rate: int | None = None
    ) -> Iterator[FrameScores | InputError]:
        """`frame_scores` of many, in shared batches. One that cannot be read yields its error."""

        def model(mel: np.ndarray) -> np.ndarray:
            return predict(self.network, [upload(mel, self.device)]).strong.numpy()

        batch = inference_batch(self.device)
        for found in scan(recordings, sample_rate, self.front_end, model, batch):
            yield found if isinstance(found, InputError) else self.decode(*found)

    def decode(self, scores: FrameScores, durations: np.ndarray) -> FrameScores:
        """The median filter (section 3.4). What remains is a threshold."""
        if self.boxes:  # beyond the report
            return boxes.boxes(scores.cut(durations), self.boxes)
        return median_filter(scores, self.median).cut(durations)


def load(
    path: str | Path,
    device: str | None = None,
    student: bool = False,
    decoder: str = "median",
    median: int = 7,
) -> Detector:
    """The teacher of a checkpoint, on CUDA if there is one. `decoder` is "median" or "boxes"."""
    if decoder not in ("median", "boxes"):
        raise InputError(f"no decoder {decoder!r}; choose median or boxes")
    if decoder == "boxes" and median != 7:
        raise InputError("boxes take the place of the median filter; give no length for it")
    saved, where = checkpoint.read(path), choose(device)
    try:
        variant, front_end = Variant(**saved["variant"]), FrontEnd(**saved["front_end"])
    except TypeError as error:
        raise InputError(
            f"{path}: from other code ({error}); use the code that trained it"
        ) from None
    classes = saved["classes"]
    network = Network(variant, len(classes), saved["settings"]["norm"], front_end.n_mels)
    checkpoint.restore(network, saved["student" if student else "teacher"], path)
    if decoder == "boxes" and "boxes" not in saved:
        log(f"{path}: the run is unfinished, so its boxes have default settings")
    settings = saved.get("boxes", boxes.default(len(classes))) if decoder == "boxes" else None
    return Detector(network.to(where).eval(), front_end, classes, where, median, settings)
