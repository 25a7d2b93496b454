import json
import os
import subprocess
import sys

import numpy as np
import pytest

from retrodict.errors import InputError
from retrodict.runtime import lease
from retrodict.runtime.folder import RunFolder, atomic, fingerprint, read_manifest


def run_folder(path, kind="sample", inputs="abc", **settings):
    return RunFolder(path, kind=kind, fingerprint=inputs, settings=settings)


def assert_refused(folder, message):
    def snapshot():
        return {p: p.read_bytes() for p in folder.path.parent.rglob("*") if p.is_file()}

    before = snapshot()
    with pytest.raises(InputError, match=message), folder:
        pass
    assert snapshot() == before


def test_creates_then_resumes_with_new_settings(tmp_path):
    path = tmp_path / "runs" / "one"
    with run_folder(path, seed=np.int64(3), ess=100) as folder:
        assert folder.previous_settings is None
        (folder.path / "work").write_text("kept")
    with run_folder(path, seed=3, ess=500) as folder:
        assert folder.previous_settings == {"seed": 3, "ess": 100}
    assert read_manifest(path)["settings"] == {"seed": 3, "ess": 500}
    assert sorted(p.name for p in path.iterdir()) == ["run.json", "work"]


def test_refuses_folders_that_are_not_its_own(tmp_path):
    path = tmp_path / "run"
    with run_folder(path):
        assert_refused(run_folder(path), "in use by process")
    assert_refused(run_folder(path, inputs="other"), "other inputs")
    assert_refused(run_folder(path, kind="plasma"), "'sample' run")
    assert_refused(run_folder(path / "run.json"), "is a file")
    assert_refused(run_folder(path / "run.json" / "below"), "cannot be used")
    for text, message in [
        (json.dumps({"format": 2}), "Upgrade"),
        ("[]", "not a run"),
        ("{", "read"),
    ]:
        (path / "run.json").write_text(text)
        assert_refused(run_folder(path), message)
    (path / "run.json").rename(path / "thesis.tex")
    assert_refused(run_folder(path), "thesis.tex")


def test_a_killed_process_frees_the_folder_at_once(tmp_path):
    path = tmp_path / "run"
    script = """
import sys
from retrodict.runtime.folder import RunFolder, atomic, fingerprint
with RunFolder(sys.argv[1], kind="sample", fingerprint="abc", settings={}) as folder:
    with atomic(folder.path / "result.nc") as temporary:
        temporary.write_text("half")
        print(fingerprint({"a": [1, 2.5, "x"], "b": None}), flush=True)
        sys.stdin.read()
"""
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        printed = child.stdout.readline().decode().strip()
        assert_refused(run_folder(path), f"process {child.pid}")
        child.kill()
    with run_folder(path):
        pass
    assert [p.name for p in path.iterdir()] == ["run.json"]
    assert printed == fingerprint({"b": None, "a": [1, 2.5, "x"]})


def test_a_lease_from_another_host_holds_until_its_heartbeat_stops(tmp_path):
    path = tmp_path / "run"
    path.mkdir()
    foreign = path / ".lease-12-ab@another-host"
    foreign.touch()
    assert_refused(run_folder(path), "another-host")
    os.utime(foreign, (0, 0))
    with run_folder(path):
        assert not foreign.exists()


def test_the_heartbeat_keeps_the_lease_fresh(tmp_path, monkeypatch, wait_until):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.01)
    with run_folder(tmp_path / "run") as folder:
        (file,) = folder.path.glob(".lease-*")
        os.utime(file, (0, 0))
        wait_until(lambda: file.stat().st_mtime)
        assert_refused(run_folder(folder.path), "in use")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = tmp_path / "state.npz"
    with atomic(target) as temporary:
        np.savez(temporary, x=1)
    with pytest.raises(ZeroDivisionError), atomic(target) as temporary:
        temporary.write_text("half")
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == [target]
    assert np.load(target)["x"] == 1


def test_fingerprints_tell_structures_apart():
    parts = [1, 1.0, "1", b"1", True, None, [1], [[1]], ["a", "b"], ["ab"], {"a": "b"}]
    parts += [np.zeros(4), np.zeros((2, 2)), np.zeros(4, dtype=int), np.full(4, np.nan)]
    assert len({fingerprint(part) for part in parts}) == len(parts)
    assert fingerprint(np.array([np.nan]), np.float64(2)) == fingerprint(-np.array([np.nan]), 2.0)
    with pytest.raises(TypeError, match="object"):
        fingerprint(object())
