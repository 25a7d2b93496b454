"""Model runs and errors of the black-box samplers, on problems with known answers.

    python benchmarks/calibration.py accuracy [CASE ...] [--seeds N]
    python benchmarks/calibration.py peer [CASE ...] [--seeds N] [--reuse] [--only-peer]
    python benchmarks/calibration.py coverage [CASE ...] [--seeds N] [--method NAME]

Every run aims at an ESS of 500, in this process and on one thread. Overhead is the process's CPU
time outside the model. nautilus_peer.py says how the peer is tuned.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from problems import nist
from problems.calibration import CASES, MIXTURE, Case
from problems.scoring import ESS, EVIDENCE_LIMIT, MEAN_LIMIT, Stopwatch
from scipy import stats
from threadpoolctl import threadpool_limits

import retrodict as rd

SAVED = Path(__file__).parents[1] / "runs" / "nautilus"
METHODS = ["Emulated", "TMCMC"]


def run(case: Case, seed: int, method=None) -> dict:
    watch = Stopwatch()
    problem = replace(case, function=watch.timing(case.function)).problem
    began = time.process_time()
    result = rd.sample(problem, method=method, ess=ESS, seed=seed, workers=1)
    overhead = time.process_time() - began - watch.seconds
    draws, reference = case.draws(result), case.reference
    # A run that ends early may give no evidence, which counts as a miss.
    evidence = np.inf if result.log_evidence is None else result.log_evidence
    return {
        "runs": result.evaluations,
        "rounds": result.rounds,
        "evidence": abs(evidence - reference.log_evidence),
        "stated": np.hypot(result.log_evidence_error or 0, reference.log_evidence_error),
        "means": reference.mean_error(draws.mean(axis=0)),
        "overhead": overhead,
        "converged": result.converged,
        "weight": MIXTURE.light_weight(draws) if case.name == "mixture" else np.nan,
    }


def repeat(name: str, seeds: int, method=None) -> pd.DataFrame:
    case = CASES[name]()
    return pd.DataFrame([run(case, seed, method) for seed in range(seeds)])


def row(*cells) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells) -> None:
    row(*cells)
    print("|" + "---|" * len(cells))


def accuracy(options) -> None:
    print(f"Medians over {options.seeds} seeds, with the worst in brackets.\n")
    header(
        "Case", "Runs", "Rounds", "Log evidence error", "Mean error (sd)", "Accurate", "Converged"
    )
    formats = {"runs": ",.0f", "rounds": ".0f", "evidence": ".3f", "means": ".3f"}
    for name in options.cases:
        runs = repeat(name, options.seeds)
        accurate = (runs["evidence"] <= EVIDENCE_LIMIT) & (runs["means"] <= MEAN_LIMIT)
        row(
            name,
            *(f"{runs[key].median():{f}} ({runs[key].max():{f}})" for key, f in formats.items()),
            f"{accurate.mean():.0%}",
            f"{runs['converged'].mean():.0%}",
        )


def peer_outcome(name: str, reuse: bool) -> dict:
    """The attempt that counts for nautilus. All its attempts are kept in `SAVED`."""
    import nautilus_peer

    path = SAVED / f"{name}.json"
    if not (reuse and path.exists()):
        SAVED.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(nautilus_peer.climb(CASES[name]()), indent=1))
    return nautilus_peer.counted(json.loads(path.read_text()))


def peer_row(name: str, sampler: str, outcome) -> None:
    row(
        name,
        sampler,
        f"{outcome['runs']:,.0f}",
        f"{outcome['rounds']:,.0f}",
        f"{outcome['evidence']:.3f}",
        f"{outcome['means']:.3f}",
        f"{outcome['overhead']:.1f}",
        "yes" if outcome["accurate"] else "no",
    )


def peer(options) -> None:
    print(f"Ours: medians over {options.seeds} seeds. nautilus: its cheapest accurate setting.\n")
    errors = "Log evidence error", "Mean error (sd)"
    header("Case", "Sampler", "Runs", "Rounds", *errors, "Overhead (s)", "Accurate")
    ratios, equal = {}, []
    for name in options.cases:
        theirs = peer_outcome(name, options.reuse)
        peer_row(name, f"nautilus, {theirs['setting']}", theirs)
        if options.only_peer:
            continue
        ours = repeat(name, options.seeds).median().to_dict()
        ours["accurate"] = (
            ours["evidence"] <= EVIDENCE_LIMIT
            and ours["means"] <= MEAN_LIMIT
            and ours["converged"] > 0.5
        )
        peer_row(name, "Retrodict", ours)
        ratios[name] = {key: ours[key] / theirs[key] for key in ("runs", "rounds", "overhead")}
        equal.append(ours["accurate"] and theirs["accurate"])
    if ratios:
        compare(pd.DataFrame(ratios).T, equal)


def compare(ratios: pd.DataFrame, equal: list[bool]) -> None:
    print("\nOurs over nautilus's: the geometric mean, with the worst case in brackets.\n")
    header("Cases", *ratios.columns.str.capitalize())
    for label, part in {"All": ratios, "Both accurate": ratios[equal]}.items():
        if len(part):
            cells = [f"{stats.gmean(r):.2f} ({r.max():.2f}, {r.idxmax()})" for _, r in part.items()]
            row(f"{label} ({len(part)})", *cells)


def coverage(options) -> None:
    print(f"Over {options.seeds} seeds. Honest errors cover 68% and 95%; the weight is 0.1.\n")
    within = "Within 1 error", "Within 2 errors"
    header("Case", "Method", "Runs", "Converged", *within, "Worst converged", "Light mode's weight")
    for name in options.cases:
        for method in options.method or METHODS:
            runs = repeat(name, options.seeds, getattr(rd, method)())
            off, weight = runs["evidence"] / runs["stated"], runs["weight"]
            spread = f"{weight.min():.3f} to {weight.max():.3f}"
            row(
                name,
                method,
                f"{runs['runs'].median():,.0f}",
                f"{runs['converged'].mean():.0%}",
                *(f"{(off <= errors).mean():.0%}" for errors in (1, 2)),
                f"{off[runs['converged']].max():.1f}",
                f"{weight.mean():.3f} ± {weight.sem():.3f} ({spread})" if name == "mixture" else "",
            )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(required=True)

    def add(mode, cases, seeds):
        command = modes.add_parser(mode.__name__)
        command.add_argument("cases", nargs="*", default=cases, help=", ".join(CASES))
        command.add_argument("--seeds", type=int, default=seeds)
        command.set_defaults(mode=mode)
        return command

    add(accuracy, nist.CALIBRATED, 5)
    beside = add(peer, [*nist.CALIBRATED, "lotka_volterra", "mixture", "heavy_tails", "curved"], 3)
    beside.add_argument("--reuse", action="store_true", help="use nautilus's saved outcomes")
    beside.add_argument("--only-peer", action="store_true", help="run nautilus alone")
    covered = add(coverage, ["Misra1a", "Rat43", "mixture", "heavy_tails"], 50)
    covered.add_argument("--method", action="append", choices=METHODS)
    return parser.parse_args()


if __name__ == "__main__":
    options = parse()
    with threadpool_limits(1):
        options.mode(options)
