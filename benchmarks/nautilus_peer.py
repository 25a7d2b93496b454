"""nautilus on the calibration cases, tuned for the fewest model runs.

With few live points its default bounds cut off posterior mass, which spoils the evidence. Wider
ellipsoids cure that at almost no cost in runs, since its networks trim them, so that 12 or 25 live
points often serve. Small batches waste few runs at each bound, but take hundreds of rounds.

Each case climbs a ladder of live points, with the exploration kept and then discarded. Only the
cheapest accurate attempt is counted: a choice that needs the answer, which a user would not have.
"""

import time

import nautilus
import numpy as np
from problems.calibration import Case
from problems.scoring import ESS, EVIDENCE_LIMIT, MEAN_LIMIT, Stopwatch

LADDER = (12, 25, 50, 100, 200)
MAX_RUNS = 30_000
SLACK = 1.2  # On the limits of accuracy, since one seed's errors are noisier than a median's.


def attempts(case: Case, live: int, max_runs: int):
    """The outcome with the exploration kept, then after going on to replace it."""
    watch, began, dimension = Stopwatch(), time.process_time(), len(case.names)
    sampler = nautilus.Sampler(
        watch.timing(case.prior_transform),
        watch.timing(case.log_likelihood),
        n_dim=dimension,
        n_live=live,
        n_batch=live // 5,
        n_networks=2,
        enlarge_per_dim=min(2, 32 ** (1 / dimension)),
        vectorized=True,
        seed=0,
    )
    for discard in (False, True):
        sampler.discard_exploration = discard
        finished = sampler.run(
            f_live=0.1, n_eff=ESS, n_like_max=max_runs, discard_exploration=discard
        )
        overhead = time.process_time() - began - watch.seconds
        theta, log_weights, _ = sampler.posterior()
        evidence = abs(sampler.log_z - case.reference.log_evidence)
        means = case.reference.mean_error(np.average(theta, axis=0, weights=np.exp(log_weights)))
        close = evidence <= SLACK * EVIDENCE_LIMIT and means <= SLACK * MEAN_LIMIT
        yield {
            "setting": f"{live} live" + ", discarding" * discard + ", capped" * (not finished),
            "runs": int(sampler.n_like),
            "rounds": int(sampler.n_like // sampler.n_batch),
            "evidence": evidence,
            "means": means,
            "overhead": overhead,
            "accurate": bool(finished and close),
        }
        if close or not finished:
            return


def climb(case: Case) -> list[dict]:
    """Every attempt, up to the rung beyond which none could be cheaper."""
    made, max_runs = [], MAX_RUNS
    for live in LADDER:
        if live < 3 * len(case.names):  # Too few to shape an ellipsoid.
            continue
        rung = list(attempts(case, live, max_runs))
        made += rung
        # The next rung may still undercut an attempt that had to discard its exploration.
        if rung[0]["accurate"] or max_runs < MAX_RUNS:
            break
        if rung[-1]["accurate"]:
            max_runs = rung[-1]["runs"]
    return made


def counted(made: list[dict]) -> dict:
    """The cheapest accurate attempt, or the cheapest of all if none is accurate."""
    return min(made, key=lambda attempt: (not attempt["accurate"], attempt["runs"]))
