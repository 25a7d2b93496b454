"""The peaks of a differentiable posterior."""

import math
import time

import numpy as np
from scipy import special

from retrodict.errors import InputError
from retrodict.gradient.curvature import Curvature
from retrodict.gradient.density import Density, current, numerics
from retrodict.gradient.search import STARTS, Peak, Search
from retrodict.problem.problem import Problem
from retrodict.report.runs import reported
from retrodict.results import answers
from retrodict.results.peaks import Mode, MostProbable
from retrodict.runtime.folder import RunFolder, fingerprint
from retrodict.runtime.job import Job

_TOLERANCE = 1e-11


def most_probable(problem: Problem, job: Job) -> MostProbable:
    """A search by gradients has no runs to journal, so its folder keeps only the answer."""
    if job.out is None:
        return _find(problem, job)
    identity = fingerprint(problem.fingerprint(), job.seed)
    folder = RunFolder(job.out, kind="most_probable", fingerprint=identity, settings={})
    with reported(job.out), folder:
        try:
            answer = _find(problem, job)
        except InputError:
            if not (folder.path / answers.ANSWER).exists():
                folder.disown()
            raise
        # Only a limit can make the same search end worse than before.
        answers.store(answer, folder.path, cut_short=True, parameters=answer.parameters)
    return answer


def _find(problem: Problem, job: Job) -> MostProbable:
    """Find and weigh the peaks in z, then climb from each in the density that is reported."""
    problem = current(problem)
    deadline, rng = time.monotonic() + job.max_time, np.random.default_rng(job.seed)
    density = Density(problem, max_evaluations=job.max_evaluations, deadline=deadline)
    in_parameters = problem.has_prior and problem.prior.has_density
    shown = Density(problem, in_parameters=in_parameters)
    search, polish = Search(Curvature(density, rng)), Search(Curvature(shown, rng), _TOLERANCE)
    masses: dict[Peak, float] = {}
    with numerics():
        search.run(STARTS)
        regular = [peak for peak in search.peaks if peak.regular]
        for peak in regular or search.peaks:
            visits = {known: known.visits for known in polish.peaks}
            polish.climb(peak.frame.mean[None])
            for end in polish.peaks:
                if end.visits != visits.get(end):
                    masses[end] = np.logaddexp(masses.get(end, -math.inf), peak.log_mass)
    weights = special.softmax(list(masses.values()))
    modes = [_mode(problem, peak, weight) for peak, weight in zip(masses, weights, strict=True)]
    highest = max(masses, key=lambda peak: peak.log_density)
    return MostProbable(
        modes=sorted(modes, key=lambda mode: -mode.log_density),
        space="parameters" if in_parameters or not problem.has_prior else "z",
        evaluations=density.evaluations + shown.evaluations,
        rounds=density.rounds + shown.rounds,
        warnings=search.warnings() + _warnings(highest, search),
    )


def _mode(problem: Problem, peak: Peak, weight: float) -> Mode:
    z = peak.frame.mean
    values = {name: np.asarray(value) for name, value in problem.parameters(z).items()}
    return Mode(values, z, float(peak.log_density), float(weight))


def _warnings(highest: Peak, search: Search) -> list[str]:
    if search.density.spent:
        return ["A limit ended the search. Raise max_evaluations or max_time."]
    top = max(search.peaks, key=lambda peak: peak.log_density)
    if highest.regular and top.regular:
        return []
    return [
        "The gradient does not vanish at the highest point found. It lies on an edge or a kink, or "
        "the density rises without end, as in a funnel. Use rd.sample, which needs no peak."
    ]
