"""Train a sound event detector with a mean teacher (section 3.3 of the report)."""

import argparse
import copy
import itertools
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import sed
from features import FrontEnd
from sedtask import batches, boxes, console, flags, metrics, mixer
from sedtask.dataset import training_data
from sedtask.decode import median_filter
from sedtask.files import locked
from sedtask.flags import setting
from sedtask.meter import Meter
from sedtask.tagging import tagging_f1
from sedtorch import device
from sedtorch.feed import Batch, Feed
from sedtorch.run import Run

LOSSES = "strong", "weak", "consistency"


@dataclass(frozen=True)
class Settings:
    """The recipe. Each field is also a flag."""

    epochs: int = setting(200, "length of the run", (1, 100_000))
    steps_per_epoch: int = setting(0, "cycle the splits; 0: until one runs out", (0, 1_000_000))
    batch: tuple[int, ...] = setting((12, 12, 24), "strong, weak, unlabelled clips", (0, 1024))
    norm: str = setting("bin", "scale each mel bin by the corpus, or each clip", ("bin", "clip"))
    rate: float = setting(1e-3, "Adam's learning rate after the ramp", (0, 1))
    ramp: float = setting(0.25, "share of the run over which rate and consistency rise", (0, 1))
    consistency: float = setting(2.0, "weight of the consistency loss after the ramp", (0, 1000))
    ema: float = setting(0.999, "most that the teacher keeps of itself in a step", (0, 1))
    mixup: float = setting(0.5, "share of the steps with mixup", (0, 1))
    mixup_alpha: float = setting(0.2, "mixup draws its weight from Beta(N, N)", (0.001, 1000))


def ramp_up(step: Tensor, length: float) -> Tensor:
    """exp(-5 (1 - t)²) as t rises to 1 (Laine and Aila, 2017). Steps count from 1."""
    t = (step / max(length, 1)).clamp_max(1)
    return torch.exp(-5 * (1 - t) ** 2)


def mixup(x: Tensor, partner: Tensor, share: Tensor) -> Tensor:
    """Each clip, or its labels, blended with its partner's."""
    x = x.float()
    return torch.lerp(x[partner], x, share.view(-1, *[1] * (x.ndim - 1)))


def cross_entropy(probability: Tensor, label: Tensor) -> Tensor:
    """The mean, or 0 for no clips. BCE raises on a NaN, so the consistency loss reports that."""
    total = F.binary_cross_entropy(probability.nan_to_num(), label, reduction="sum")
    return total / max(label.numel(), 1)


class MeanTeacher:
    """A student that learns by gradient descent, and a teacher that is its moving average.

    The step count and all that follows from it are tensors on the device, so that a step never
    waits for the host and can be replayed as a CUDA graph.
    """

    def __init__(
        self,
        student: sed.Network,
        settings: Settings,
        sizes: list[int],
        steps: int,
        bfloat16: bool = False,
    ) -> None:
        where = next(student.parameters()).device
        self.student = student
        self.teacher = copy.deepcopy(student).to(where)  # `to` packs a GRU's weights for cuDNN
        self.teacher.requires_grad_(False)
        self.settings, self.steps, self.bfloat16 = settings, steps, bfloat16
        self.strong, self.weak = slice(0, sizes[0]), slice(sizes[0], sizes[0] + sizes[1])
        self.ema = settings.ema
        if settings.epochs < 200:  # a shorter run needs a teacher with a shorter memory
            self.ema = min(self.ema, max(1 - 20 / steps, 0))
        self.count, self.rate = torch.zeros((), device=where), torch.zeros((), device=where)
        self.optimiser = torch.optim.Adam(student.parameters(), fused=True)
        self.optimiser.param_groups[0]["lr"] = self.rate

    def step(self, batch: Batch) -> Tensor:
        """Learn from one batch. Returns the three `LOSSES`."""
        self.count += 1
        ramp = ramp_up(self.count, self.settings.ramp * self.steps)
        mel = mixup(batch.mel, batch.partner, batch.share)
        strong = mixup(batch.strong, batch.partner, batch.share)
        weak = mixup(batch.weak, batch.partner, batch.share)

        with device.precision(mel, self.bfloat16):
            target = self.teacher(mel)  # in train mode too, with its own dropout and statistics
            guess = self.student(mel)
        strong_loss = cross_entropy(guess.strong[self.strong], strong[self.strong])
        weak_loss = cross_entropy(guess.weak[self.weak], weak[self.weak])
        consistency = F.mse_loss(guess.strong, target.strong) + F.mse_loss(guess.weak, target.weak)
        loss = strong_loss + weak_loss + self.settings.consistency * ramp * consistency

        self.rate.copy_(self.settings.rate * ramp)
        if self.student.variant.decay:  # beyond the report
            self.rate *= (2 - 2 * self.count / self.steps).clamp(0, 1)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.update_teacher()
        return torch.stack([strong_loss, weak_loss, consistency]).detach()

    @torch.no_grad()
    def update_teacher(self) -> None:
        """teacher = α · teacher + (1 - α) · student, in parameters only; at first, a mean."""
        alpha = (1 - 1 / (self.count + 1)).clamp_max(self.ema)
        teacher: list[Tensor] = list(self.teacher.parameters())
        student: list[Tensor] = list(self.student.parameters())
        gaps = torch._foreach_sub(student, teacher)  # all tensors at once
        torch._foreach_mul_(gaps, 1 - alpha)
        torch._foreach_add_(teacher, gaps)


def validate(network: sed.Network, feed: Feed, bfloat16: bool) -> dict[str, float]:
    """The student's scores that choose the epoch, and their sum. No test clip has a part."""
    data, scores = feed.data, {}
    if len(data.held_weak):
        tags = sed.predict(network, feed.held_weak, bfloat16).weak.numpy() > 0.5
        scores["weak_f1"] = tagging_f1(data.held_weak.tags > 0, tags)
    if len(data.selection):
        truth, frames = data.selection.truth, sed.clip_scores(network, feed.selection, bfloat16)
        events = metrics.detections(median_filter(frames).cut(truth.durations), 0.5)
        scores["intersection_f1"] = metrics.intersection_f1(truth, events).macro
    return scores | {"selection": sum(scores.values())}


def train(
    run: Run, variant: sed.Variant, seed: int, settings: Settings, feed: Feed, fast: bool
) -> None:
    """Train for the epochs that `run` still lacks, saving after each."""
    data = feed.data
    sizes = batches.sizes(feed.counts, settings.batch)
    per_epoch = settings.steps_per_epoch or batches.steps_per_epoch(feed.counts, sizes)
    steps = settings.epochs * per_epoch
    console.log(f"{run.folder}: {settings.epochs} epochs of {per_epoch} steps")

    torch.manual_seed(seed)
    student = sed.Network(variant, len(data.classes), settings.norm, len(data.low))
    student.scale.fit(data.low, data.high)
    method = MeanTeacher(student.to(feed.device), settings, sizes, steps, bfloat16=fast)
    networks = {"student": method.student, "teacher": method.teacher}
    run.resume(networks, method.optimiser)
    method.count += len(run.history) * per_epoch

    step: Callable[[Batch], Tensor] = method.step
    if fast and feed.device.type == "cuda":  # on a CPU, compiled code is slower
        device.compile_parts(networks.values(), (sed.CNN, sed.ConformerBlock))
        step = device.Graphed(step, method.optimiser)
    meter = Meter(len(run.history) * per_epoch, steps)

    for epoch in range(len(run.history) + 1, settings.epochs + 1):
        # Seeded by the epoch, so that a resumed run draws what the uninterrupted one would.
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(rng.integers(2**63))
        total = torch.zeros(len(LOSSES), device=feed.device)
        for batch in feed.epoch(sizes, per_epoch, settings.mixup, settings.mixup_alpha, rng):
            total += (losses := step(batch))
            if meter.tick():
                run.require_finite(total)
                meter.say(dict(zip(LOSSES, losses.tolist(), strict=True)))
        run.require_finite(total)
        scores = dict(zip(LOSSES, (total / per_epoch).tolist(), strict=True))
        scores |= validate(student, feed, fast)
        run.save({"epoch": epoch, "step": epoch * per_epoch} | scores, networks, method.optimiser)
        meter.say(scores, f"epoch {epoch}/{settings.epochs}")

    # Beyond the report: fit the bounding-box decoder now, since detect.py will have no labels.
    decoder = boxes.default(len(data.classes))
    if len(data.selection):
        method.teacher.load_state_dict(run.best["teacher"])
        truth, frames = data.selection.truth, sed.clip_scores(method.teacher, feed.selection, fast)
        decoder = boxes.fit(truth, frames.cut(truth.durations))
    run.finish(decoder)


def arguments() -> argparse.Namespace:
    parser = console.Parser(description=__doc__)
    flags.add_run_flags(parser, [*sed.VARIANTS, "all"])
    flags.add_flags(parser.add_argument_group("the recipe"), Settings)
    if parser.parse_args().demo:  # only changes the defaults, so that other flags still count
        parser.set_defaults(variant=["baseline"], epochs=8, batch=(3, 2, 1), steps_per_epoch=50)
        parser.set_defaults(out="demo/runs", cache="demo/cache")
    return parser.parse_args()


@console.command
@device.memory_errors()
def main() -> None:
    args = arguments()
    settings = flags.from_flags(args, Settings)
    names = [n for name in args.variant for n in (sed.REPORT if name == "all" else [name])]
    jobs = list(dict.fromkeys(itertools.product(names, args.seed)))
    # Runs are independent, so under torchrun each rank simply takes its share.
    jobs = jobs[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]
    if not jobs:
        return console.log("no run for this rank: WORLD_SIZE exceeds variants times seeds")

    where, front_end = device.set_up(args.device), FrontEnd()
    data = training_data(args.data or mixer.write_demo("demo/data"), args.cache, front_end)
    console.log(f"training on {device.describe(where)}")
    feed = Feed(data, where)

    for name, seed in jobs:
        about = {
            "name": name,
            "variant": asdict(sed.VARIANTS[name]),
            "seed": seed,
            "settings": asdict(settings),
            "changed": flags.changes(settings),
            "front_end": asdict(front_end),
            "classes": data.classes,
            "data": str(data.root),
            "fingerprint": data.fingerprint,
        }
        folder = args.out / flags.run_name(name, seed, flags.changes(settings))
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / ".lock"):
            run = Run(folder, about, args.restart, plain=asdict(sed.Variant()))
            if not run.finished:
                train(run, sed.VARIANTS[name], seed, settings, feed, args.fast)
        print(run.eval_command(), flush=True)


if __name__ == "__main__":
    main()
