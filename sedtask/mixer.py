"""Mix soundscapes with exact labels, as a corpus in DESED's layout.

python -m sedtask.mixer OUT                 from synthesised sounds
python -m sedtask.mixer OUT --esc50 PATH    from the recordings of ESC-10
"""

import io
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from sedtask.audio import load
from sedtask.cache import digest
from sedtask.console import InputError, Parser, command, log
from sedtask.files import locked
from sedtask.sounds import RATE, Bank, audible, esc10_banks, esc10_files, synthetic_bank
from sedtask.workers import in_processes

SAMPLES = 10 * RATE
MILLISECOND = RATE // 1000  # events start and end on these, so three decimals are exact
EVENTS = (1, 4)  # per clip
SNR_DB = (6, 30)  # an event's RMS over the background's
BACKGROUND_DB = (-55, -40)  # its RMS, of full scale
SPEEDS = np.arange(34, 47) / 40  # 0.85 to 1.15: pitch and tempo change together
EXCERPT = 2 * RATE  # a longer sound is cut to a random length of at least this
APART = RATE // 2  # between two events of one class
FADE = 5 * MILLISECOND
MAX_CLIPS = 1_000_000  # per split

# Per split: its path under audio/ and metadata/, and the group of sounds that it draws on.
SPLITS = {
    "strong": ("train/synthetic21_train/soundscapes", "train"),
    "weak": ("train/weak", "train"),
    "unlabelled": ("train/unlabel_in_domain", "train"),
    "selection": ("validation/synthetic21_validation/soundscapes", "selection"),
    "test": ("validation/validation", "test"),
}
DEMO_SIZES = {"strong": 300, "weak": 100, "unlabelled": 100, "selection": 40, "test": 100}
ESC10_SIZES = {"strong": 1200, "weak": 600, "unlabelled": 2400, "selection": 400, "test": 600}


class Event(NamedTuple):
    start: int  # in samples
    stop: int
    label: str


def soundscape(bank: Bank, rng: np.random.Generator) -> tuple[np.ndarray, list[Event]]:
    """A clip and its events. Outside its label, an event adds nothing to the clip."""
    level = rng.uniform(*BACKGROUND_DB)
    clip = _at_level(_background(bank, rng), level)
    events: list[Event] = []
    for label in rng.choice(list(bank.events), rng.integers(*EVENTS, endpoint=True)).tolist():
        sound = _at_level(_event(bank, label, rng), level + rng.uniform(*SNR_DB))
        starts = np.arange(0, SAMPLES - len(sound) + 1, MILLISECOND)
        for other in (event for event in events if event.label == label):
            before, after = other.start - APART - len(sound), other.stop + APART
            starts = starts[(starts <= before) | (starts >= after)]
        if len(starts):
            start = int(rng.choice(starts))
            clip[start : start + len(sound)] += sound
            events.append(Event(start, start + len(sound), label))
    return clip / max(1, np.abs(clip).max() / 0.99), sorted(events)


def _event(bank: Bank, label: str, rng: np.random.Generator) -> np.ndarray:
    recordings = bank.events[label]
    sound = _by_length(recordings[rng.integers(len(recordings))], rng)
    if len(sound) > EXCERPT:
        length = rng.integers(EXCERPT, min(len(sound), SAMPLES // 2), endpoint=True)
        start = rng.integers(len(sound) - length, endpoint=True)
        sound = _by_length(audible(sound[start : start + length], label), rng)
    sound = _at_any_speed(sound, rng)
    sound = sound[: len(sound) // MILLISECOND * MILLISECOND]
    ramp = np.arange(1, FADE + 1) / FADE
    sound[:FADE] *= ramp
    sound[-FADE:] *= ramp[::-1]
    return sound


def _background(bank: Bank, rng: np.random.Generator) -> np.ndarray:
    """A recording looped from a random point, its end fading into its start at equal power."""
    sound = _at_any_speed(bank.backgrounds[rng.integers(len(bank.backgrounds))], rng)
    seam = len(sound) // 20
    ramp = np.linspace(0, 1, seam, dtype=np.float32)
    sound[:seam] = sound[:seam] * np.sqrt(ramp) + sound[len(sound) - seam :] * np.sqrt(1 - ramp)
    loop = sound[: len(sound) - seam]
    return np.resize(np.roll(loop, rng.integers(len(loop))), SAMPLES)


def _by_length(sounds: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    lengths = np.array([len(sound) for sound in sounds])
    return sounds[rng.choice(len(sounds), p=lengths / lengths.sum())]


def _at_any_speed(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return load(sound, RATE, source_rate=round(RATE * rng.choice(SPEEDS)))


def _at_level(sound: np.ndarray, decibels: float) -> np.ndarray:
    return sound * (10 ** (decibels / 20) / float(np.sqrt(np.square(sound).mean())))


def write_demo(out: str | Path, seed: int = 0, **sizes: int) -> Path:
    """A corpus of four synthesised classes. `sizes` are clips per split, as in DEMO_SIZES."""

    def banks() -> dict[str, Bank]:
        groups = enumerate(("train", "selection", "test"))
        return {group: synthetic_bank(np.random.default_rng([seed, n])) for n, group in groups}

    return _write(Path(out), "synthesised", banks, DEMO_SIZES | sizes, seed)


def write_esc10(esc50: str | Path, out: str | Path, seed: int = 0, **sizes: int) -> Path:
    """A corpus of seven classes of ESC-10 over its other three. `sizes` as in ESC10_SIZES."""
    files = esc10_files(Path(esc50))
    name = f"ESC-10 {digest((group, Path(path).name) for group, _, path in files)}"
    return _write(Path(out), name, lambda: esc10_banks(files), ESC10_SIZES | sizes, seed)


def _write(
    out: Path, sounds: str, banks: Callable[[], dict[str, Bank]], sizes: dict[str, int], seed: int
) -> Path:
    """The settings go first and claim the folder. The labels go last and make it a corpus."""
    for split, size in sizes.items():
        if split not in SPLITS or not 0 <= size <= MAX_CLIPS:
            raise InputError(
                f"{size} {split} clips; give 0 to {MAX_CLIPS:,} of {', '.join(SPLITS)}"
            )
    if seed < 0:
        raise InputError(f"a seed of {seed}; give 0 or more")
    settings, claim = json.dumps({"sounds": sounds, "seed": seed, **sizes}), out / "mixer.json"
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()) and not claim.exists():
        raise InputError(f"{out} holds files that the mixer did not write; choose a new folder")
    with locked(claim):
        if not claim.stat().st_size and list(out.iterdir()) == [claim]:
            claim.write_text(settings)
        if claim.read_bytes() != settings.encode():
            raise InputError(
                f"{out} was mixed with other settings, those in its {claim.name}; "
                "choose a new folder, or delete this one"
            )
        if not (out / "metadata").exists():
            _mix(out, banks(), sizes, seed)
    return out


def _mix(out: Path, banks: dict[str, Bank], sizes: dict[str, int], seed: int) -> None:
    log(f"mixing {sum(sizes.values()):,} soundscapes in {out}")

    def write_clip(job: tuple[str, int]) -> tuple[str, list[Event]]:
        split, number = job
        place, group = SPLITS[split]
        rng = np.random.default_rng([seed, list(SPLITS).index(split), number, 1])
        clip, events = soundscape(banks[group], rng)
        name, wav = f"{split}_{number:05}.wav", io.BytesIO()
        soundfile.write(wav, (clip * 32768).round().astype(np.int16), RATE, format="WAV")
        (out / "audio" / place / name).write_bytes(wav.getbuffer())  # a full disk is an OSError
        return name, events

    staging = out / "metadata.part"
    staging.mkdir(exist_ok=True)
    places = {split: place for split, (place, _) in SPLITS.items() if sizes[split]}
    for place in places.values():
        (out / "audio" / place).mkdir(parents=True, exist_ok=True)
        (staging / place).parent.mkdir(parents=True, exist_ok=True)
    jobs = [(split, number) for split in places for number in range(sizes[split])]
    with in_processes(write_clip, jobs, "mixing") as clips:
        for split, place in places.items():
            rows = _rows(split, dict(itertools.islice(clips, sizes[split])))
            (staging / f"{place}.tsv").write_text("\n".join(rows) + "\n")
    staging.rename(out / "metadata")


def _rows(split: str, clips: dict[str, list[Event]]) -> list[str]:
    if split == "unlabelled":
        return ["filename", *clips]
    if split == "weak":
        tags = {name: sorted({event.label for event in events}) for name, events in clips.items()}
        return ["filename\tevent_labels", *(f"{name}\t{','.join(tags[name])}" for name in clips)]
    return ["filename\tonset\toffset\tevent_label"] + [
        f"{name}\t{start / RATE:.3f}\t{stop / RATE:.3f}\t{label}"
        for name, events in clips.items()
        for start, stop, label in events
    ]


@command
def main() -> None:
    parser = Parser(prog="python -m sedtask.mixer", description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new folder for the corpus")
    parser.add_argument(
        "--esc50", metavar="PATH", help="a checkout of ESC-50 (default: synthesised sounds)"
    )
    for split in SPLITS:
        defaults = f"default: {DEMO_SIZES[split]}, or {ESC10_SIZES[split]} with --esc50"
        parser.add_argument(f"--{split}", type=int, metavar="N", help=f"{split} clips ({defaults})")
    parser.add_argument("--seed", type=int, default=0, help="of every random draw (default: 0)")
    args = parser.parse_args()
    sizes = {split: vars(args)[split] for split in SPLITS if vars(args)[split] is not None}
    if args.esc50 is None:
        print(write_demo(args.out, args.seed, **sizes))
    else:
        print(write_esc10(args.esc50, args.out, args.seed, **sizes))


if __name__ == "__main__":
    main()
