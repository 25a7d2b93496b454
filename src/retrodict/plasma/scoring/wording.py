"""A scorecard in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from retrodict.plasma.scoring import answers, cases

if TYPE_CHECKING:
    from retrodict.plasma.scoring.card import Scorecard

_SETS = {cases.ALL: "With all instruments", cases.NO_PROBES: "Without probes"}


def summarise(card: "Scorecard") -> Iterator[str]:
    """One answer on each line, the verdict first."""
    tables = card.tables
    yield from _verdict(card)
    for name, rates in tables["rates"].groupby("instruments", sort=False):
        yield f"{_SETS[name]}: {_rates(rates.set_index('measure'))}"
    yield _smallest(tables["smallest"])
    for title, name in (("Fast and slow together", "fast-and-slow"), ("Transients", "transients")):
        found, tried, false = tables[name][["found", "of", "false_alarms"]].sum()
        yield f"{title}: {found} of {tried} features found; false events in {_shots(false)}."
    yield _aliasing(tables["aliasing"])
    columns = (
        f"{row.variant} {row.error:.1%}, {row.bias:+.1%}, {row.false_alarms} of {row.shots}"
        for row in tables["3-d"].itertuples()
    )
    yield f"3-D columns (RMS error, bias, shots with false events): {'; '.join(columns)}."
    tried, listed, false = tables["faults"][["shots", "fault_listed", "false_alarms"]].sum()
    yield f"Instrument faults: listed in {listed} of {_shots(tried)}; false events in {false}."
    errors = _listed(tables["instruments"], "error", ".1%")
    yield f"The density's RMS error over its peak, by instruments: {errors}."
    if len(tables["own"]):
        yield f"The same on your own plasmas: {_listed(tables['own'], 'error', '.1%')}."


def _verdict(card: "Scorecard") -> Iterator[str]:
    settings, rates, shots = card.settings, card.tables["rates"], card.shots
    own = rates[rates["instruments"] == cases.ALL]
    missed = ", ".join(own.loc[own["on_target"].eq(False), "measure"])
    verdict = f"Off target for {missed}" if missed else "On target"
    verdict += f", in {_shots(own.set_index('measure').loc[answers.COVERAGE, 'of'])}"
    yield (
        f"{verdict}: {settings['machine']} at {settings['rate'] / 1e3:g} kHz, with a peak near "
        f"{settings['peak']:.2g} {settings['unit']}."
    )
    if settings["quick"]:
        yield "These figures are for quick, approximate fits, which never count as converged."
    yield (
        f"{(~shots['converged']).sum()} of {len(shots)} reconstructions did not converge. They "
        "count in every figure. Brackets hold 95% intervals."
    )
    if card.failed:
        first = shots["failure"].dropna().iloc[0].splitlines()[-1]
        yield f"{card.failed} FAILED, and count as missing everything. The first: {first}"


def _rates(rates: pd.DataFrame) -> str:
    def share(measure: str) -> str:
        row = rates.loc[measure]
        return f"{row['count']} of {row['of']}" + (interval(measure) if row["of"] else "")

    def interval(measure: str) -> str:
        return " ({:.1%} to {:.1%})".format(*rates.loc[measure, ["low", "high"]])

    return (
        f"false modes in {share(answers.FALSE_ALARMS)} shots without any; "
        f"{share(answers.MODES_FOUND)} modes of {answers.CLEAR} or more found, "
        f"{rates.loc[answers.DIRECTION, 'count']} with their direction; 90% intervals cover "
        f"{rates.loc[answers.COVERAGE, 'rate']:.1%}{interval(answers.COVERAGE)} of points."
    )


def _smallest(table: pd.DataFrame) -> str:
    rows = table[table["instruments"] == cases.ALL]
    limits = (
        f"{'none tried' if pd.isna(least) else format(least, '.2g')} for n = {n}"
        for n, least in zip(rows["mode"], rows["all_found_from"], strict=True)
    )
    return f"The amplitude from which every mode was found: {', '.join(limits)}."


def _aliasing(table: pd.DataFrame) -> str:
    fast, fine = (table[table["variant"] == name] for name in ("too fast", "n too high"))
    named = fast["ambiguity"].str.contains("alias", na=False).sum()
    fooled = fine["false_modes"] != ""
    return (
        f"Aliasing: of {len(fast)} modes above half the sampling rate, "
        f"{(fast['outcome'] == 'aliased').sum()} show at the folded frequency, and {named} carry a "
        f"warning. Of {len(fine)} above the prior's n, {fooled.sum()} pass for other modes, "
        f"{(fooled & fine['converged']).sum()} of them in converged shots."
    )


def _listed(table: pd.DataFrame, column: str, form: str) -> str:
    pairs = zip(table.iloc[:, 0], table[column], strict=True)
    return ", ".join(f"{name} {value:{form}}" for name, value in pairs)


def _shots(count: int) -> str:
    return f"{count} shot{'s' * int(count != 1)}"
