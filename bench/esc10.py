"""The open benchmark: each variant on soundscapes of real recordings, with one short schedule.

It mixes data/esc10, trains in runs/esc10, and records a run's test scores as soon as it ends.
Run it again to go on where it stopped. Copies with different seeds may run at once.
"""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from sedtask import console, mixer, report  # noqa: E402
from sedtask.files import locked, replacing  # noqa: E402

SCHEDULE = "--batch", "4,4,8", "--epochs", "6", "--steps-per-epoch", "250"
VARIANTS = *report.REPORTED, "plus"
DATA, RUNS = Path("data/esc10"), Path("runs/esc10")
PUBLISHED = ROOT / "bench/esc10.csv"
TITLES = {"psds1": "PSDS1", "psds2": "PSDS2"}  # eval.py's, but exact goes without saying
TITLES |= {key: title for key, title in report.SCORES.items() if title and key not in TITLES}
# What each adds to a title. The gain is boxes less median, run by run.
DECODERS = {"median": "", "boxes": ", boxes", "gain": " gain"}
# For each page, the columns of its tables, as (decoder, score).
PAGES = {
    "README.md": [[(d, key) for d in ("median", "boxes") for key in ("psds1", "psds2")]],
    "docs/results.md": [
        [("median", key) for key in TITLES],
        [(d, key) for d in ("boxes", "gain") for key in ("psds1", "psds2", "event_f1")],
    ],
}


def output(script, *arguments):
    words = [sys.executable, ROOT / script, *map(str, arguments)]
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True)
    if done.returncode:  # it has said why
        sys.exit(done.returncode)
    return done.stdout


def measure(variant, seed, more):
    """Train, unless that is done already, and yield a row of scores for each decoder."""
    which = "--variant", variant, "--seed", seed, "--data", DATA, "--out", RUNS
    ckpt = shlex.split(output("train.py", *which, *SCHEDULE, *more))[2]  # python eval.py CKPT
    for decoder in "median", "boxes":
        result = json.loads(output("eval.py", ckpt, "--data", DATA, "--decoder", decoder, "--json"))
        row = {"variant": variant, "seed": str(seed), "decoder": decoder, "epoch": result["epoch"]}
        yield row | {key: f"{result[key]:.5f}" for key in report.SCORES}


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def record(path, new):
    """Add rows to the file. They replace earlier ones of the same run."""
    with locked(RUNS / ".lock"):
        old = read(path) if path.exists() else []
        rows = {(VARIANTS.index(r["variant"]), int(r["seed"]), r["decoder"]): r for r in old + new}
        text = io.StringIO()
        writer = csv.DictWriter(text, new[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[key] for key in sorted(rows))
        with replacing(path) as file:
            file.write(text.getvalue().encode())


def column(runs, decoder, key):
    if decoder == "gain":
        return np.subtract(column(runs, "boxes", key), column(runs, "median", key))
    return [float(run[key]) for run in runs if run["decoder"] == decoder]


def table(rows, columns):
    """Markdown, with the mean ± sd over seeds."""
    titles = [TITLES[key] + DECODERS[decoder] for decoder, key in columns]
    lines = [["`--variant`", "seeds", *titles], ["---"] * (2 + len(titles))]
    for variant in dict.fromkeys(row["variant"] for row in rows):
        runs = [row for row in rows if row["variant"] == variant]
        scores = [column(runs, *each) for each in columns]
        cells = [report.spread(report.summary(values)) for values in scores]
        lines.append([f"`{variant}`", str(len(scores[0])), *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page(name):
    """A page's text, its tables made afresh from the published scores."""
    tables = "\n".join(table(read(PUBLISHED), columns) for columns in PAGES[name])
    between = r"(?s)(?<=<!-- bench/esc10.py -->\n).*(?=<!-- end -->)"
    return re.sub(between, f"\n{tables}\n", (ROOT / name).read_text(encoding="utf-8"))


@console.command
def main():
    parser = console.Parser(description=__doc__)
    add = parser.add_argument
    add("esc50", help="a checkout of ESC-50")
    add("--variant", nargs="+", choices=VARIANTS, default=VARIANTS, help="(default: all five)")
    add("--seed", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="(default: 1 2 3)")
    add("--fast", action="store_true", help="as in train.py (default: float32)")
    add("--publish", action="store_true",
        help="record in bench/esc10.csv, and rewrite the tables of the docs from it "
        f"(default: record in {RUNS}/scores.csv)")  # fmt: skip
    args = parser.parse_args()
    scores = PUBLISHED if args.publish else RUNS / "scores.csv"
    mixer.write_esc10(args.esc50, DATA)
    for seed in args.seed:
        for variant in args.variant:
            record(scores, list(measure(variant, seed, ["--fast"] * args.fast)))
            for name in PAGES if args.publish else ():
                with locked(RUNS / ".lock"), replacing(ROOT / name) as file:
                    file.write(page(name).encode())
    print(*(table(read(scores), columns) for columns in PAGES["docs/results.md"]), sep="\n")
    print("Mean ± sd over seeds, on ESC-10 soundscapes. This is not DESED.")


if __name__ == "__main__":
    main()
