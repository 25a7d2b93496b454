"""Run folders: a resumed run is the uninterrupted one, and repeats none of its work."""

import numpy as np
import pytest

import retrodict as rd
from retrodict.gradient import checkpoints
from retrodict.runtime.folder import RunFolder, fingerprint


def assert_same(first, second):
    np.testing.assert_array_equal(first.latent, second.latent)
    assert (first.evaluations, first.warnings) == (second.evaluations, second.warnings)


def files(folder):
    return {file.name: file.stat().st_mtime_ns for file in sorted(folder.glob("checkpoints/*"))}


@pytest.mark.parametrize("piece", ["climb", "warm-up", "draws"])
@pytest.mark.parametrize("name", ["linear", "square"])
def test_an_interrupted_run_resumes_identically(name, piece, request, tmp_path, monkeypatch):
    problem, atomic = request.getfixturevalue(name), checkpoints.atomic

    def interrupt(file):
        if any(piece in written for written in files(tmp_path)):
            raise KeyboardInterrupt
        return atomic(file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "atomic", interrupt)
        rd.sample(problem, seed=1, out=tmp_path)
    before = files(tmp_path)
    assert_same(rd.sample(problem, seed=1, out=tmp_path), rd.sample(problem, seed=1))
    assert before.items() < files(tmp_path).items()


@pytest.mark.parametrize("method", [rd.HMC(), rd.RandomWalk()])
def test_a_run_that_a_limit_ended_resumes_identically(linear, method, tmp_path):
    for limit in (100, 1000):
        short = rd.sample(linear, method=method, ess=2000, max_evaluations=limit, out=tmp_path)
        assert not short.converged
    resumed = rd.sample(linear, method=method, ess=2000, out=tmp_path)
    assert_same(resumed, rd.sample(linear, method=method, ess=2000))


def test_a_higher_ess_extends_the_draws_on_disk(linear, tmp_path):
    first = rd.sample(linear, ess=100, out=tmp_path)
    before, longer = files(tmp_path), rd.sample(linear, ess=3000, out=tmp_path)
    assert before.items() < files(tmp_path).items()
    assert_same(rd.load(tmp_path), rd.sample(linear, ess=3000))
    np.testing.assert_array_equal(longer.latent[:, : first.latent.shape[1]], first.latent)
    streamed = [np.load(file)["position"] for file in sorted(tmp_path.glob("*/*-draws-*.npz"))]
    np.testing.assert_array_equal(np.concatenate(streamed, axis=1), longer.latent)


def test_asking_less_of_a_run_that_fell_short_keeps_its_draws(linear, tmp_path):
    short = rd.sample(linear, ess=100_000, max_evaluations=10_000, out=tmp_path)
    assert not short.converged
    assert rd.sample(linear, ess=100, out=tmp_path).converged
    np.testing.assert_array_equal(rd.load(tmp_path).latent, short.latent)


def test_a_folder_keeps_its_result_and_refuses_other_inputs(linear, tmp_path):
    rd.sample(linear, ess=100, seed=3, out=tmp_path)
    written = (tmp_path / "result.nc").stat().st_mtime_ns
    rd.sample(linear, ess=100, seed=3, out=tmp_path)
    with pytest.warns(UserWarning, match="keeps an earlier"):
        assert not rd.sample(linear, ess=9000, seed=3, out=tmp_path, max_evaluations=10).converged
    assert (tmp_path / "result.nc").stat().st_mtime_ns == written
    with pytest.raises(rd.InputError, match="other inputs"):
        rd.sample(linear.with_data(linear.data + 1), seed=3, out=tmp_path)
    for method in (rd.HMC(chains=4), rd.HMC(metric="dense"), rd.RandomWalk(), rd.Variational()):
        with pytest.raises(rd.InputError, match="other inputs"):
            rd.sample(linear, method=method, seed=3, out=tmp_path)


def test_a_folder_from_before_checkpoints_is_returned_or_sampled_afresh(linear, tmp_path):
    settings = {
        "method": "HMC",
        "ess": 100,
        "seed": 0,
        "chains": 8,
        "starts": 16,
        "max_draws": 20_000,
    }
    identity = fingerprint(linear.fingerprint(), 0, 8, 16)
    old = rd.sample(linear, ess=100, seed=7, method=rd.HMC(chains=8))
    with RunFolder(tmp_path, kind="sample", fingerprint=identity, settings=settings):
        old.save(tmp_path)
    assert_same(rd.sample(linear, ess=100, out=tmp_path), old)
    longer = rd.sample(linear, ess=2000, out=tmp_path)
    assert longer.converged and len(longer.latent) == 8
    assert_same(rd.load(tmp_path), longer)


def test_a_damaged_checkpoint_is_named_and_can_be_deleted(linear, tmp_path):
    rd.sample(linear, ess=100, out=tmp_path)
    damaged = tmp_path / "checkpoints" / list(files(tmp_path))[-3]
    damaged.write_bytes(damaged.read_bytes()[:100])
    with pytest.raises(rd.InputError, match=f"{damaged.name}: cannot be read"):
        rd.sample(linear, ess=2000, out=tmp_path)
    damaged.unlink()
    assert_same(rd.sample(linear, ess=2000, out=tmp_path), rd.sample(linear, ess=2000))
