"""The order and captions of an inference report."""

import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from retrodict.display import statements
from retrodict.report import effort
from retrodict.report.document import Report
from retrodict.report.inference import fit, progress
from retrodict.report.inference import posterior as plots
from retrodict.report.inference.posterior import Posterior
from retrodict.report.page import Section
from retrodict.report.scatter import MOST_CORNER
from retrodict.results.result import Result
from retrodict.results.table import spelt


def inference_report(result: Result, folder: Path | None = None) -> Report:
    posterior = Posterior(result, folder)
    step = "level" if result.tree.attrs.get("approximate_likelihood") else "stage"
    asked = json.loads(result.tree.attrs.get("settings", "{}"))
    sections = [*_findings(posterior), *_checks(posterior, step), *_failures(posterior)]
    return Report(
        f"{folder.absolute().name}: {result.method}" if folder else result.method,
        "\n".join(statements(result.summary())),
        result.converged,
        [
            *(section for section in sections if section.figure is not None),
            effort.section(result.stages, result.evaluations, folder, step),
        ],
        effort.settings(folder, **asked | {"method": result.method, "seed": result.seed}),
    )


def _findings(posterior: Posterior) -> Iterator[Section]:
    count, table = len(posterior.draws.columns), posterior.result.diagnostics
    caption = "mcse is the Monte Carlo error of the mean, and ess the effective sample size."
    table = spelt(table).assign(**table.filter(like="ess").round())
    if posterior.narrowing.notna().any():
        table["width / prior's"] = posterior.narrowing.to_numpy()
        caption += " Where the width of the 90% interval is near the prior's, the data say little."
    yield Section("Estimates", caption, table.reset_index(names="parameter"))

    caption = "Dots are draws. The prior is on the histogram's scale, so a wide one lies low."
    if count > MOST_CORNER:
        caption += (
            f" These are {MOST_CORNER} of the {count:,} scalars: those that the data narrow most, "
            "before any elements of long arrays. report.corner draws others."
        )
    yield Section("Corner plot", caption, plots.corner(posterior, posterior.leading(MOST_CORNER)))

    short = count - sum(map(len, posterior.arrays.values()))
    if short > MOST_CORNER:
        names = posterior.leading(min(short, plots.MOST_MARGINALS))
        caption = f"The {len(names)} that the data narrow most." if len(names) < short else ""
        yield Section("Marginals", caption, plots.marginals(posterior, names))
    if posterior.arrays:
        caption = "The median along each array, with bands that hold 50% and 90% of the draws."
        if len(posterior.arrays) > plots.MOST_ARRAYS:
            caption += f" These are the first {plots.MOST_ARRAYS} of {len(posterior.arrays)}."
        yield Section("Arrays", caption, plots.arrays(posterior))
    yield Section("Prediction", _fit_caption(posterior.result), fit.prediction(posterior.result))


def _fit_caption(result: Result) -> str:
    caption = (
        "A good model holds about nine data in ten within the pale band, and leaves residuals with "
        "no pattern. They are in standard deviations of a new measurement."
    )
    group = result.tree.children.get("observed_data")
    sizes = [data.size for data in group.data_vars.values()] if group else [0]
    if len(sizes) > fit.MOST_GROUPS:
        caption += f" Of the {len(sizes)} groups, these {fit.MOST_GROUPS} fit worst."
    if max(sizes) > fit.MOST_DATA:
        caption += f" Long groups show {fit.MOST_DATA:,} of their data, and those that fit worst."
    return caption


def _checks(posterior: Posterior, step: str) -> Iterator[Section]:
    result, count = posterior.result, len(posterior.draws.columns)

    def worst(most: int) -> str:
        return f" Of the {count:,} scalars, these mix worst." if count > most else ""

    if "rhat" in result.diagnostics:
        caption = "Chains that have mixed overlap, and none drifts."
        yield Section("Traces", caption + worst(progress.MOST_TRACES), progress.traces(posterior))
        caption = (
            "R-hat compares the chains, and passes the dashed line by chance once in 100 runs."
        )
        caption += worst(progress.MOST_ROWS)
        yield Section("Convergence", caption, progress.convergence(result))
    if "log_weight" in result.sample_stats:
        caption = "An exact fit gives every draw one weight. A long tail to the right is lost mass."
        yield Section("Convergence", caption, progress.weights(result))
    if len(table := result.stages):
        shown = progress.stages(table, step) if len(table) > 3 else table.dropna(axis=1, how="all")
        caption = f"What the sampler recorded at each {step}, from result.stages."
        yield Section(f"{step.capitalize()}s", caption, shown)
    if result.log_evidence is not None:
        yield _evidence(result, result.log_evidence)


def _evidence(result: Result, log_evidence: float) -> Section:
    row = {"log evidence": log_evidence, "standard error": result.log_evidence_error}
    caption = "Compare models of the same data by it, with rd.compare. It depends on the priors."
    if result.tree.attrs.get("approximate_likelihood"):
        caption = "It is the prior probability of a simulation within the final tolerance."
    elif "log_likelihood" in result.sample_stats:
        mean = float(result.sample_stats["log_likelihood"].mean())
        row |= {"mean log-likelihood": mean, "information (nats)": mean - log_evidence}
        caption += " It is the fit, less the information that the data add to the prior."
    return Section("Evidence", caption, pd.DataFrame([row], dtype=float).map("{:.3f}".format))


def _failures(posterior: Posterior) -> Iterator[Section]:
    failed = posterior.result.failures
    if failed.empty:
        return
    caption = "Failures that touch the posterior cut it off; those far from it do no harm."
    yield Section("Failures", caption, plots.failures(posterior))
    causes = failed["failure"].str.partition("\n")[0].str[:300].value_counts()
    yield Section(
        "Causes of failure",
        f"The commonest among the last {len(failed):,} failures; result.failures lists each.",
        causes.head(10).rename_axis("message").reset_index(name="runs"),
    )
