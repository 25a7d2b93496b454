"""What a program is given, what is read from it, and what is checked before a study."""

import json
import shutil

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retrodict as rd
from retrodict.runtime.driver import Driver, Request
from retrodict.runtime.job import Job
from retrodict.runtime.model import ModelFailure
from retrodict.runtime.outage import Outage


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def shell(script, *arguments, **settings):
    return rd.Program(["sh", "-c", script, "sh", *arguments], **settings)


def filled(tmp_path, template, **p):
    (tmp_path / "in.txt").write_bytes(template)
    shell('cp in.txt "$1"; echo 0', tmp_path / "seen", templates=["in.txt"])(p)
    return (tmp_path / "seen").read_bytes()


def printed(tmp_path, text, output=None, name="out.txt"):
    (tmp_path / "made").write_bytes(text.encode())
    output = {"file": name} | (output or {})
    return rd.Program(["cp", "made", name], files=["made"], output=output)({})


@given(st.floats(allow_nan=False))
def test_a_number_arrives_exactly(x):
    assert rd.Program(["echo", "{{ x }}"])({"x": x}) == x


def test_a_simulators_own_syntax_is_left_alone(tmp_path):
    own = b"${a} $(b) {#c {% d %} 5% {} {{1,2},{3,4}} {{ 7*7 }} \\1 \xb5m\r\n\r"
    assert filled(tmp_path, own + b"{{{k}}}", k=0.1) == own + b"{0.10000000000000001}"


def test_arrays_and_conditions_are_written_as_asked(tmp_path):
    template = (
        "{{ a }};{{ a[1] }};{{ a | commas }};{{a|lines}};{{ m }};{{ m[1, 0] }};{{ σ }} {{ n }}"
    )
    p = {"a": np.array([1.0, 2.5]), "m": np.eye(2), "σ": "{{ n }} $x", "n": 3}
    expected = "1 2.5;2.5;1, 2.5;1\n2.5;1 0\n0 1;0;{{ n }} $x 3"
    assert filled(tmp_path, template.encode(), **p).decode() == expected


def test_arguments_are_never_split_or_run(tmp_path):
    program = shell(
        'echo $# "${#1}" "$3" "$K"', "{{ s }}", "{{ a }}", environment={"K": "{{a[0]}}"}
    )
    text = f"a; touch {tmp_path}/x"
    np.testing.assert_array_equal(program({"s": text, "a": [4, 5]}), [3, len(text), 5, 4])
    assert not (tmp_path / "x").exists()


def test_only_a_seed_makes_a_program_stochastic():
    program = rd.Program(["echo", "{{ seed }}"])
    seeds = [program({}, np.random.default_rng(k)) for k in (1, 2, 1)]
    assert program.stochastic and not rd.Program(["echo", "seed"]).stochastic
    assert seeds[0] == seeds[2] != seeds[1]
    assert all(0 < seed < 2**31 and seed % 1 == 0 for seed in seeds)


def test_a_name_can_be_declared_unused():
    assert rd.Program(["echo", "{{ k }}"], unused=["sigma"])({"k": 2, "sigma": 1}) == 2


def test_a_template_can_be_standard_input(tmp_path):
    (tmp_path / "deck.tmpl").write_text("{{ k }}")
    program = rd.Program(["cat"], templates={"deck": "deck.tmpl"}, stdin="deck")
    assert cloudpickle.loads(cloudpickle.dumps(program))({"k": 2.0}) == 2


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("# note\n1.0D-3 2\n  0.3-100", {}),
        ("0.001, 2,\n3e-101\n", {}),
        ("t,y\n0,1e-3\n1,2\n2,3e-101", {"column": "y"}),
        ("y\n1e-3\n2\n3e-101\n", {"column": "y"}),
        ("Solving for y\n# t [s]  y [m]\n  0  1D-3 \n  1  2 \n  2  3e-101\n", {"column": "y"}),
        ("t y\n 0  1e-3\n1 2\n2 3e-101\n", {"column": 2}),
        ("y = 1e-3 m\nnoise\ny = 2 m\ny = 3e-101 m\n", {"pattern": r"y = (\S+)"}),
        ('{"fit": {"y": [1e-3, 2, 3e-101]}}', {"key": "fit.y"}),
        ('[{"y": 1e-3}, {"y": 2}, {"y": 3e-101}]', {"key": "y"}),
    ],
)
def test_outputs_are_read(tmp_path, text, output):
    np.testing.assert_array_equal(printed(tmp_path, text, output), [1e-3, 2, 3e-101])


def test_groups_and_variances(tmp_path):
    output = {"column": ["a", "b"], "variance_column": ["u", "v"]}
    estimate = printed(tmp_path, "v,b,a,u\n1,2,3,4\n", output)
    assert (estimate.value, estimate.variance) == ({"a": 3, "b": 2}, {"a": 4, "b": 1})
    assert printed(tmp_path, json.dumps({"a": 1, "b": 2}), name="o.json") == {"a": 1, "b": 2}
    apart = {"a": {"file": "a"}, "b": {"key": "y", "variance_key": "v"}}
    estimate = shell('echo 1 >a; echo \'{"y": 2, "v": 3}\'', output=apart)({})
    assert (estimate.value, estimate.variance) == ({"a": 1, "b": 2}, {"a": 0, "b": 3})


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("step 1\n2\n", {}, "line 1: 'step' is not a number.*pattern"),
        ("", {}, "no numbers"),
        ("-nan nan", {}, "only NaN"),
        ("t,strains\n1,2\n", {"column": "strain"}, "Did you mean 'strains'"),
        ("t,y\n1,*****\n", {"column": "y"}, "line 2, column 2"),
        ("t,y\n", {"column": "y"}, "no rows"),
        ("1 2\n", {"column": 3}, "no column '3'"),
        ('{"ys": 1}', {"key": "y"}, "Did you mean 'ys'"),
        ('{"y": ', {"key": "y"}, "not valid JSON"),
        ("none", {"pattern": "y=(.*)"}, "nothing matches"),
    ],
)
def test_unreadable_output_fails_the_run(tmp_path, text, output, message):
    with pytest.raises(ModelFailure, match=message):
        printed(tmp_path, text, output)


def test_a_run_cannot_damage_the_originals_or_see_a_stale_output(tmp_path):
    (tmp_path / "model" / "empty").mkdir(parents=True)
    (tmp_path / "model" / "mesh").write_text("7")
    (tmp_path / "model" / "out").write_text("8")
    (tmp_path / "model" / "go").write_text("#!/bin/sh\ncd empty && cat ../mesh; echo 9 >../mesh\n")
    program = rd.Program(["./go"], files={".": "model"})
    assert [program({}), program({})] == [7, 7]
    assert (tmp_path / "model" / "mesh").read_text() == "7"
    with pytest.raises(ModelFailure, match="wrote no out"):
        rd.Program(["./go"], files={".": "model"}, output="out")({})


@pytest.mark.parametrize("command", [["./go"], ["go"], ["env", "./go"], ["sh", "go"]])
def test_a_local_program_is_found_and_watched(tmp_path, command):
    (script := tmp_path / "study" / "go").parent.mkdir()
    script.write_text("#!/bin/sh\necho 1\n")
    script.chmod(0o755)
    program = rd.Program(command, base="study").prepare([], None)
    before = program.fingerprint()
    assert program({}) == 1
    script.write_text("#!/bin/sh\necho 22\n")
    assert rd.Program(command, base="study").fingerprint() != before
    with pytest.raises(rd.InputError, match="go: has changed"):
        program({})


def test_the_fingerprint_follows_contents_and_not_places(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("in", "mesh", "run.sh"):
        (tmp_path / "a" / name).write_text("1")

    def of(base="a", arguments=(), **changes):
        settings = {"templates": ["in"], "files": [tmp_path / base / "mesh"]} | changes
        command = ["sh", tmp_path / base / "run.sh", *arguments]
        return rd.Program(command, base=base, **settings).fingerprint()

    shutil.copytree("a", "b")
    assert of() == of("b") == of(timeout="1 h", resources={"cores": 2}, keep_failed=0)
    others = [of(), of(arguments=[1]), of(version=2), of(output="x"), of(environment={"A": 1})]
    others += [of(output={"column": 1}), of(output={"pattern": "(.)"}), of(stdin="in")]
    for name in ("in", "mesh", "run.sh"):
        (tmp_path / "b" / name).write_text("22")
        others.append(of("b"))
    assert len(set(others)) == len(others)


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("solver -in x", {}, "list of arguments"),
        (["echo", "{{ k }}", ">", "x"], {}, "needs a shell"),
        (["no-such-solver", "{{ k }}"], {}, "'no-such-solver' is not an executable"),
        (["./in.txt", "{{ k }}"], {}, "in.txt: is not executable"),
        (["cat"], {"templates": ["in.txt"]}, r"in.txt, line 2: {{ K }} has no value.*mean 'k'"),
        (["cat"], {"templates": ["inn.txt"]}, "does not exist. Did you mean 'in.txt'"),
        (["cat"], {"files": ["in.txt"]}, "never receives 'k'"),
        (["echo", "{{ 2 * k }}"], {}, "not evaluated"),
        (["cat"], {"stdin": "in.txt"}, "not among the templates"),
        (["cat"], {"output": {"colum": "y"}}, r"\[output\] colum: unknown key.*'column'"),
        (["cat"], {"output": "/tmp/out.csv"}, "overwrite each other"),
        (["cat"], {"output": {"column": "y", "key": "y"}}, "exclude each other"),
        (["cat"], {"output": {"variance_column": "v"}}, "one variance_column for each"),
        (["cat"], {"files": {"../x": "in.txt"}}, "outside"),
        (["cat"], {"files": ["/a/x", "/b/x"]}, "both be copied"),
        (["cat"], {"timeout": "20 mni"}, "timeout: got '20 mni'"),
        (["cat"], {"resources": {"core": 2}}, "mean 'cores'"),
    ],
)
def test_mistakes_are_named_before_any_run(tmp_path, command, settings, message):
    (tmp_path / "in.txt").write_text("{{ k }}\n{{ K }}\n")
    with pytest.raises(rd.InputError, match=message):
        rd.Program(command, **settings).prepare(["k"], None)


def test_a_failure_gives_the_status_the_logs_and_the_folder(tmp_path):
    (tmp_path / "mesh.dat").touch()
    program = shell("seq 100; echo diverged >&2; exit $1", "{{ k }}", "mesh.dat")
    with pytest.raises(ModelFailure) as failure:
        program.prepare(["k"], tmp_path / "run")({"k": 3.0})
    message, (kept,) = str(failure.value), tmp_path.glob("run/failed/*")
    assert all(part in message for part in ("status 3", "diverged", "100", str(kept), "mesh.dat"))
    assert "\n  50\n" not in message
    assert (kept / "stderr.log").read_text() == "diverged\n"
    with pytest.raises(ModelFailure, match="signal 11"):
        shell("kill -SEGV $$")({})


def test_folders_are_cleaned_and_failures_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr("retrodict.runtime.program_scratch.FAILED_BYTES", 5000)
    monkeypatch.setattr("retrodict.runtime.program_scratch._LOG_BYTES", 1000)
    (tmp_path / "run" / "scratch" / "left-by-a-kill").mkdir(parents=True)
    script = "seq 9999 | tee big; echo 1 >small; exit $1"
    program = shell(script, "{{ k }}", keep_failed=2).prepare(["k"], tmp_path / "run")
    assert len(program({"k": 0})) == 9999
    for message in ("files are in", "files are in", "keep_failed is 2"):
        with pytest.raises(ModelFailure, match=message):
            program({"k": 1})
    assert not list(tmp_path.glob("run/scratch/*"))
    _, kept = tmp_path.glob("run/failed/*")
    assert sum(file.stat().st_size for file in kept.iterdir()) < 5000
    assert (kept / "small").exists() and (kept / "stdout.log").read_text().endswith("9999\n")
    with pytest.raises(ModelFailure, match="files are in"):
        program.prepare(["k"], tmp_path / "run")({"k": 1})


@pytest.mark.parametrize(("launcher", "threads"), [("", 4), ("mpirun", 1)])
def test_cores_go_to_threads_or_to_ranks(launcher, threads):
    assert shell("echo $OMP_NUM_THREADS", launcher, resources={"cores": 4})({}) == threads


def test_a_broken_disk_or_script_is_not_blamed_on_the_parameters(tmp_path):
    (tmp_path / "go").write_bytes(b"#!/bin/sh\r\necho 1\r\n")
    with pytest.raises(Outage, match="resume"):
        rd.Program(["echo", "1"], scratch="go/below")({})
    with pytest.raises(rd.InputError, match="line endings"):
        rd.Program(["./go"], files=["go"])({})


def test_a_run_that_stops_early_fails_alone():
    model = shell("echo 0 0; case $1 in -1.*) ;; *) echo 0;; esac", "{{ k }}")
    noise = rd.Noise(constant=1)
    problem = rd.Problem({"k": rd.normal(0, 1)}, model=model, data=[0, 0, 0], noise=noise)
    result = rd.sample(problem, method=rd.TMCMC(population=32), ess=1, workers=1)
    assert not ((result.posterior["k"] > -2) & (result.posterior["k"] < -1)).any()
    assert not result.converged


def test_a_longer_time_out_tries_the_stopped_runs_again(tmp_path, hold_clock):
    def failures(timeout):
        script = f'if [ $1 = 1 ] && [ -e "{tmp_path}/slow" ]; then exec sleep 300; fi; echo $1'
        model = shell(script, "{{ k }}", timeout=timeout)
        job = Job(caller="test", out="run", workers=1)
        with Driver(model, job, kind="test", identity="", settings={}) as driver:
            driver.evaluate(Request({"k": np.arange(3.0)}))
            return len(driver.failures)

    hold_clock(lambda command: command[-1] == "1")
    (tmp_path / "slow").touch()
    assert failures(0.1) == 1
    (tmp_path / "slow").unlink()
    assert [failures(0.1), failures(600)] == [1, 0]
