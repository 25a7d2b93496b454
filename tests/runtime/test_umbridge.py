"""The UM-Bridge client, against the protocol's own Python server on loopback."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import retrodict as rd
from retrodict.runtime.model import ModelFailure
from retrodict.runtime.outage import Outage

SERVER = """
import functools, os, sys, time, umbridge
from aiohttp import web

class Model(umbridge.Model):
    def get_input_sizes(self, config): return [2, 1]
    def get_output_sizes(self, config): return [2, 1]
    def supports_evaluate(self): return True
    def __call__(self, inputs, config):
        (a, b), (c,) = inputs
        time.sleep(config.get("sleep", 0))
        if os.path.exists(config.get("crash", "")):
            os.remove(config["crash"])
            os.execv(sys.executable, sys.orig_argv)
        return [[a + b, float(config.get("load", 0))], [1 / c]]

web.run_app = functools.partial(web.run_app, host="127.0.0.1", reuse_port=True, print=None)
umbridge.serve_models([Model("forward")], int(sys.argv[1]), max_workers=4)
"""
P = {"a": np.array([0.1, 0.2]), "c": 3.0}


@contextmanager
def silent_port():
    """A port on which nothing listens, and which only our server can take."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("umbridge")
    with silent_port() as port:
        command = [sys.executable, "-c", SERVER, str(port)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            yield f"http://127.0.0.1:{port}"
            server.kill()


def test_inputs_fill_the_servers_vectors_and_the_rest_is_config(url):
    np.testing.assert_array_equal(rd.UMBridge(url + "/")(P), [0.1 + 0.2, 0, 1 / 3])
    model = rd.UMBridge(url, "forward", inputs=["c", "a"], outputs=["u", "v"])
    output = model.prepare([*P, "load"], None)(P | {"load": 5})
    assert {name: list(values) for name, values in output.items()} == {"u": [3.1, 5], "v": [5]}


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_numbers_that_json_lacks(url, value):
    np.testing.assert_equal(rd.UMBridge(url, config={"load": value})(P)[1], float(value))


def test_the_models_own_failures(url):
    with pytest.raises(ModelFailure, match="status 500"):
        rd.UMBridge(url)(P | {"c": 0.0})
    with pytest.raises(ModelFailure, match="time-out"):
        rd.UMBridge(url, config={"sleep": 600}, timeout=0.1)(P)


def test_a_run_is_made_again_when_the_server_is_back(url, tmp_path):
    (tmp_path / "crash").touch()
    assert rd.UMBridge(url, config={"crash": str(tmp_path / "crash")})(P)[2] == 1 / 3
    assert not (tmp_path / "crash").exists()


def test_a_missing_server_stops_the_study_and_fails_no_point():
    with silent_port() as port:
        model = rd.UMBridge(f"http://127.0.0.1:{port}", patience=0.3)
        problem = rd.Problem({"x": rd.normal(0, 1)}, log_likelihood=model)
        with pytest.raises(Outage, match=f"{port}: no answer.*resume"):
            rd.sample(problem, method=rd.TMCMC(population=16), workers=1)


def test_mistakes_are_named(url):
    with pytest.raises(rd.InputError, match=r"no model 'forwards'\. Did you mean 'forward'"):
        rd.UMBridge(url, "forwards").prepare(list(P), None)
    with pytest.raises(rd.InputError, match=r"'C' has no value\. Did you mean 'c'"):
        rd.UMBridge(url, inputs=["a", "C"]).prepare(list(P), None)
    with pytest.raises(rd.InputError, match="takes 3 numbers"):
        rd.UMBridge(url)(P | {"d": 1.0})
    with pytest.raises(rd.InputError, match="status 404"):
        rd.UMBridge(url + "/wrong")(P)
    with pytest.raises(rd.InputError, match="Give an address"):
        rd.UMBridge("localhost:4242")


def test_the_fingerprint_survives_a_move():
    first, moved = (rd.UMBridge(f"http://127.0.0.1:{port}").fingerprint() for port in (1, 2))
    assert first == moved != rd.UMBridge("http://127.0.0.1:1", config={"level": 1}).fingerprint()
