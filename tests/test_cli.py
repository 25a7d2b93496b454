"""The commands: their output, their messages and their exit status."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version

import h5py
import pytest
from typer.testing import CliRunner

import retrodict as rd
from retrodict import plasma
from retrodict.cli import app
from retrodict.cli.progress import progress_display
from retrodict.plasma.synthetic import preset

COMMAND = [sys.executable, "-m", "retrodict"]
RECONSTRUCT = ["plasma", "reconstruct", "shot.csv", "--machine", "machine.toml", "--out", "run"]
HEAVY = {"jax", "xarray", "matplotlib"}


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Work in an empty folder, away from the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture
def finished(small_run, tmp_path):
    shutil.copytree(small_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run" / "report.html").unlink()
    return tmp_path / "run"


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def launch(*arguments):
    """Run a process; give its status, its lines on standard error, and the packages it imported."""
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stderr.splitlines()
    imports = [line for line in lines if line.startswith("import time:")]
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports}
    return done.returncode, [line for line in lines if line not in imports], packages


def test_version():
    assert invoke("--version").stdout == f"retrodict {version('retrodict')}\n"


def test_help_imports_nothing_heavy():
    status, messages, packages = launch("plasma", "reconstruct", "--help")
    assert (status, messages) == (0, [])
    assert "typer" in packages
    assert not packages & (HEAVY | {"numpy"})


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("shot.csv", "chord03", "other", "chord03"),
        ("shot.csv", "chord03 [m^-2]", "chord03 [furlong]", "furlong"),
        ("shot.csv", "\n4e-06,", "\n1e-06,", "time"),
        ("machine.toml", "wall_radius", "wall_raduis", "wall_raduis"),
        ("machine.toml", "wall_radius = 0.8", "wall_radius = 0.5", "outside the vessel"),
    ],
    ids=["missing channel", "unknown unit", "time backwards", "unknown key", "chord outside"],
)
def test_bad_input_gets_one_message(tmp_path, file, old, new, named):
    plasma.simulate(tmp_path, times=5)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    status, (message,), packages = launch(*RECONSTRUCT)
    assert status == 2
    assert file in message
    assert named in message
    assert not packages & HEAVY
    assert not (tmp_path / "run").exists()


def test_simulate_prints_the_next_command(tmp_path):
    (tmp_path / "mine.toml").write_text(preset(magnetics=False))
    out = "[bold] shot"
    result = invoke("plasma", "simulate", "--out", out, "--times", "7", "--machine", "mine.toml")
    assert result.exit_code == 0
    *_, shot, _, machine, _, run = shlex.split(result.stdout.splitlines()[-1])
    assert len((tmp_path / shot).read_text().splitlines()) == 1 + 7
    assert (tmp_path / machine).read_text() == preset(magnetics=False)
    assert tmp_path / run == tmp_path / out / "run"


def test_simulate_names_a_faulty_machine_file(tmp_path):
    (tmp_path / "[red].toml").write_text("wall_radius = ")
    result = invoke("plasma", "simulate", "--out", "demo", "--machine", "[red].toml")
    assert result.exit_code == 2
    assert "[red].toml: not valid TOML" in result.stderr
    assert not (tmp_path / "demo").exists()


def test_reconstruct_resumes_and_reports(finished):
    result = invoke(*RECONSTRUCT, "--ess", "100")
    assert result.exit_code == 0
    *summary, last = result.stdout.splitlines()
    assert summary == plasma.load(finished).summary().splitlines()
    assert last == f"Report: {finished.relative_to(finished.parent) / 'report.html'}"
    assert "30 of 30 times are already done" in result.stderr
    assert (finished / "report.html").exists()
    assert invoke("status", "run").stdout.startswith("Finished: 30 of 30 times done")


def test_reconstruct_passes_on_its_options(monkeypatch):
    def note(shot, **options):
        given.update(options)
        raise rd.InputError("noted")

    given = {}
    monkeypatch.setattr(plasma, "reconstruct", note, raising=False)
    options = "--from -1e-3 --to 40µs --hold-out a --hold-out b --quick --workers 3"
    assert "noted" in invoke(*RECONSTRUCT, *options.split()).stderr
    assert (given["start"], given["stop"]) == pytest.approx((-1e-3, 4e-5))
    assert (given["hold_out"], given["quick"], given["workers"]) == (["a", "b"], True, 3)
    result = invoke(*RECONSTRUCT, "--to", "3 h")
    assert (result.exit_code, "--to: received '3 h'" in result.stderr) == (2, True)


def test_a_campaign_with_a_corrupt_shot_says_so_and_exits_with_one(tmp_path):
    (tmp_path / "machine.toml").write_text(preset())
    (tmp_path / "7.csv").write_text("rubbish")
    with pytest.warns(UserWarning, match="7 failed"):
        result = invoke("plasma", "campaign", ".", "--machine", "machine.toml", "--out", "run")
    assert result.exit_code == 1
    assert "Failed: 7." in result.stdout
    assert "7.csv" in (tmp_path / "run" / "index.html").read_text(encoding="utf-8")
    assert "0 of 1 shot done, 1 failed" in invoke("status", "run").stdout


def test_report_of_an_unfinished_and_unconverged_run(finished):
    first, *rest = sorted((finished / "blocks").iterdir())
    with h5py.File(first, "r+") as block:
        block["mixed"][0] = False
    for file in (*rest, finished / "summary.nc"):
        file.unlink()
    result = invoke("report", "run")
    assert result.exit_code == 3
    for text in (result.stdout, (finished / "report.html").read_text(encoding="utf-8")):
        assert "Unfinished" in text
        assert "NOT converged at 1 of" in text


def test_report_of_a_sampled_problem():
    problem = rd.Problem(
        prior={"mean": rd.normal(0, 1)},
        log_likelihood=rd.differentiable(lambda p: -0.5 * (p["mean"] - 1) ** 2),
    )
    sampled = rd.sample(problem, ess=100, out="run")
    result = invoke("report", "run")
    assert (result.exit_code, result.stdout) == (0, f"{sampled.summary()}\n")


def test_report_refuses_other_folders():
    result = invoke("report", ".")
    assert result.exit_code == 2
    assert "is not a run folder" in result.stderr


def test_a_full_disk_gets_one_line(finished, monkeypatch):
    def fail(rec, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("retrodict.report.plasma.write_report", fail)
    result = invoke("report", "run")
    assert result.exit_code == 1
    assert result.stderr == f"Error: [Errno {errno.ENOSPC}] No space left on device\n"


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_releases_the_folder_and_says_how_to_resume(tmp_path):
    plasma.simulate(tmp_path, times=30)
    # Tests run in the background ignore the signal, and their child would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [*COMMAND, *RECONSTRUCT, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        assert any("compilation" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "same command to resume" in process.stderr.read()
    assert process.returncode == 130
    assert not list((tmp_path / "run").glob(".lease*"))


def test_a_log_gets_a_bounded_number_of_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with progress_display("times", "Starting.") as progress:
        for done in range(1001):
            progress(done, 1000)
    out, err = capsys.readouterr()
    notice, *lines = err.splitlines()
    assert (out, notice, len(lines)) == ("", "Starting.", 20)
    assert lines[-1].startswith("1000 of 1000 times after")
    assert "\x1b" not in err


def test_the_compilation_cache_is_the_users_choice_or_in_their_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "mine")
    invoke("report", ".")
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "mine"
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    invoke("report", ".")
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path / "retrodict" / "jax")
