"""From rows about shots to the answers. No shot is dropped for failing or for not converging."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from retrodict.plasma.scoring import cases
from retrodict.plasma.scoring.judge import FOUND, OPEN

CLEAR = 0.05
"""Modes of this amplitude or more should be found."""
FALSE_ALARMS, MODES_FOUND, DIRECTION = "false alarms", "modes found", "direction settled"
WRONG_WAY, EXTRA_MODES = "direction wrong", "extra modes"
COVERAGE, NOT_CONVERGED = "coverage", "not converged"
TARGETS = {FALSE_ALARMS: (0, 0.02), MODES_FOUND: (0.95, 1), COVERAGE: (0.85, 0.98)}

_SHOT = ["instruments", "shot"]


def tables(
    shots: pd.DataFrame, features: pd.DataFrame, events: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """The answer to each question, under the stem of its file."""

    def asked(*questions: str) -> pd.DataFrame:
        return shots[shots["question"].isin(questions) & (shots["instruments"] == cases.ALL)]

    faults = breakdown(asked(cases.FAULTS), features, "variant")
    listed = asked(cases.FAULTS).groupby("variant", sort=False)["fault_listed"].sum()
    faults.insert(3, "fault_listed", listed.to_numpy(int))
    return {
        "rates": rates(shots, features),
        "smallest": smallest(features),
        "profiles": breakdown(asked(cases.MODES, cases.QUIET), features, "variant"),
        "fast-and-slow": breakdown(asked(cases.SPEEDS), features, "variant"),
        "transients": breakdown(asked(cases.TRANSIENTS), features, "variant"),
        "aliasing": aliasing(asked(cases.ALIASING), features, events),
        "3-d": breakdown(asked(cases.THREE_D), features, "variant"),
        "faults": faults.drop(columns=["found", "of", "direction_open", "amplitude_ratio"]),
        "instruments": breakdown(compared(shots), features, "instruments"),
        "own": breakdown(asked(cases.OWN), features, "variant"),
    }


def compared(shots: pd.DataFrame) -> pd.DataFrame:
    """The shots with modes that every set of instruments saw."""
    shared = shots.groupby("shot")["shot"].transform("size") == shots["instruments"].nunique()
    return shots[shared & (shots["question"] == cases.MODES)]


def is_found(features: pd.DataFrame) -> pd.Series:
    return features["outcome"].isin([FOUND, OPEN])


def proportion(flags: pd.Series) -> dict[str, float]:
    """The share that is true, with Clopper and Pearson's 95% interval."""
    count, total = int(flags.sum()), len(flags)
    if not total:
        return {"count": 0, "of": 0}
    low, high = stats.binomtest(count, total).proportion_ci()
    return {"count": count, "of": total, "rate": count / total, "low": low, "high": high}


def mean_over_shots(shares: pd.Series) -> dict[str, float]:
    """A mean with its 95% interval. Shots are independent, and the points of one are not."""
    reach = stats.t.ppf(0.975, len(shares) - 1) * shares.sem() if len(shares) > 1 else 1.0
    low, high = np.clip(shares.mean() + np.array([-reach, reach]), 0, 1)
    return {"of": len(shares), "rate": shares.mean(), "low": low, "high": high}


def rates(shots: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """The main rates, for the sets of instruments that saw shots both with and without modes."""
    rows = [
        {"instruments": name, "measure": measure} | values
        for name in shots.loc[shots["question"] == cases.QUIET, "instruments"].unique()
        for measure, values in _rates(
            shots[shots["instruments"] == name], features[features["instruments"] == name]
        )
    ]
    columns = ["instruments", "measure", "count", "of", "rate", "low", "high"]
    table = pd.DataFrame(rows, columns=columns).astype({"count": "Int64"})
    met = [
        TARGETS[measure][0] <= rate <= TARGETS[measure][1] if measure in TARGETS else None
        for measure, rate in zip(table["measure"], table["rate"], strict=True)
    ]
    return table.assign(on_target=pd.Series(met, dtype=object))


def _rates(shots: pd.DataFrame, features: pd.DataFrame) -> Iterator[tuple[str, dict]]:
    quiet, busy = (shots[shots["question"] == name] for name in (cases.QUIET, cases.MODES))
    both = pd.concat([quiet, busy])
    clear = sought(features[features["question"] == cases.MODES])
    yield FALSE_ALARMS, proportion(quiet["false_modes"] > 0)
    yield MODES_FOUND, proportion(is_found(clear))
    yield DIRECTION, proportion(clear["outcome"] == FOUND)
    yield WRONG_WAY, proportion(clear["outcome"] == "wrong direction")
    yield EXTRA_MODES, proportion(busy["false_modes"] > 0)
    yield COVERAGE, mean_over_shots(both["covered_90"].fillna(0))
    yield NOT_CONVERGED, proportion(~both["converged"])


def on_target(rates: pd.DataFrame) -> bool:
    return bool(rates.loc[rates["instruments"] == cases.ALL, "on_target"].dropna().all())


def sought(features: pd.DataFrame) -> pd.DataFrame:
    """Those that should be found. Most wobbles are only a slow drift in the background."""
    faint = (features["kind"] == "mode") & (features["amplitude"] < CLEAR)
    drift = (features["kind"] == "wobble") & (features["variant"] != "wobble")
    return features[~faint & ~drift]


def ladder(features: pd.DataFrame) -> pd.DataFrame:
    """The modes that show how small a one can be seen."""
    return features[
        features["question"].isin([cases.MODES, cases.FAINT]) & (features["kind"] == "mode")
    ]


def smallest(features: pd.DataFrame) -> pd.DataFrame:
    """For each n: the weakest mode that was found, and the amplitude from which all were."""
    modes, rows = ladder(features), []
    modes = modes[modes["instruments"].isin([cases.ALL, cases.NO_PROBES])]
    for (name, n), group in modes.groupby(["instruments", "mode"]):
        found, missed = (group.loc[is_found(group) == flag, "amplitude"] for flag in (True, False))
        rows.append(
            {
                "instruments": name,
                "mode": n,
                "tried": len(group),
                "weakest_tried": group["amplitude"].min(),
                "weakest_found": found.min(),
                "strongest_missed": missed.max(),
                "all_found_from": found[~(found <= missed.max())].min(),
            }
        )
    return pd.DataFrame(rows)


def breakdown(shots: pd.DataFrame, features: pd.DataFrame, by: str) -> pd.DataFrame:
    """Counts and typical errors for each group of shots."""
    rows = []
    for name, group in shots.groupby(by, sort=False):
        wanted = sought(features.merge(group[_SHOT]))
        rows.append(
            {
                by: name,
                "shots": len(group),
                "not_converged": int((~group["converged"]).sum()),
                "false_alarms": int((group["false_events"] > 0).sum()),
                "found": int(is_found(wanted).sum()),
                "of": len(wanted),
                "direction_open": int((wanted["outcome"] == OPEN).sum()),
                "amplitude_ratio": wanted["ratio"].dropna().median(),
                **group[["error", "bias", "centre_error"]].agg(lambda x: x.dropna().median()),
                "coverage": group["covered_90"].fillna(0).mean(),
            }
        )
    return pd.DataFrame(rows)


def aliasing(shots: pd.DataFrame, features: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """What each mode that is too fast or too fine was taken for."""
    modes = features[features["kind"] == "mode"].merge(shots[[*_SHOT, "converged"]])
    false = events[~events["real"] & (events["mode"] > 0)].merge(shots[_SHOT])
    numbers = false.groupby("shot")["mode"]
    taken = numbers.agg(lambda found: " ".join(map(str, sorted(set(found))))).to_dict()
    modes["false_modes"] = [taken.get(shot, "") for shot in modes["shot"]]
    columns = (
        "shot variant mode frequency outcome reported_frequency ambiguity false_modes converged"
    )
    return modes.sort_values(["variant", "frequency"])[columns.split()]
