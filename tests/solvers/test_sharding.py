"""Meshes and processes give the single device's result, and kernels lower for accelerators."""

import contextlib
import dataclasses
import importlib
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.core import Conjugate
from probrec.ops import backend, executors, gram
from probrec.serving import refitting
from probrec.serving.scorers import draw_scorer, tiles
from probrec.solvers.blocks import sweeps
from probrec.solvers.solver import known_solvers
from tests import grid
from tests.solvers import sharded_run

ROOT = Path(__file__).parents[2]


def run_together(*commands):
    """The output of Python processes that run side by side."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    with contextlib.ExitStack() as stack:
        running = []
        for command in commands:
            arguments = [sys.executable, *map(str, command)]
            process = subprocess.Popen(
                arguments, env=environment, stdout=subprocess.PIPE, text=True
            )
            running.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=500)[0] for process in running]
        assert not any(process.returncode for process in running)
    return outputs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def single():
    return sharded_run.results(None)


def test_only_the_code_of_a_cpu_mesh_stays_out_of_the_persistent_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    script = """
import jax, numpy as np
from probrec.ops import executors
jax.config.update("jax_num_cpu_devices", 3)
def scaled(factor, values):
    return factor * values.cumsum()
values = np.arange(6.0)
for executor in (executors.Mesh(jax.devices()), executors.Threads(3)):
    pieces = executor.map(scaled, 2.0, executor.place(values.reshape(3, 2)))
    assert np.concatenate(pieces).tolist() == [0, 2, 4, 10, 8, 18]
    assert executor.whole(scaled, 2.0, executor.scatter(values))[-1] == 30
"""
    run_together(["-c", script])
    cached = {path.name.partition("-")[0] for path in tmp_path.iterdir()}
    assert "jit_scaled" in cached
    assert not cached & {"jit_on_each_device", "jit_on_whole_mesh"}


@pytest.mark.slow
def test_three_devices_with_the_persistent_cache(single, tmp_path, monkeypatch):
    """A mesh's code that was read back from the cache would deadlock in the script's second fit."""
    cache = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", tmp_path / "cache"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    run_together([sharded_run.__file__, tmp_path / "mesh.npz"])
    cached = {path.name.partition("-")[0] for path in cache.iterdir()}
    assert "jit__finish" in cached
    assert not cached & {"jit_on_each_device", "jit_on_whole_mesh"}
    with np.load(tmp_path / "mesh.npz") as found:
        for name, expected in single.items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_two_processes_that_each_hold_half_of_the_users(single, tmp_path):
    port = free_port()
    run_together(*([sharded_run.__file__, tmp_path / f"{n}.npz", port, n] for n in range(2)))
    for process in range(2):
        with np.load(tmp_path / f"{process}.npz") as found:
            for name, whole in single.items():
                mine = whole[whole[:, 0] % 2 == process] if name.endswith("lists") else whole
                np.testing.assert_allclose(found[name], mine, rtol=1e-3, atol=1e-3, err_msg=name)
    with np.load(tmp_path / "0.npz") as first, np.load(tmp_path / "1.npz") as second:
        assert first["decided"].tolist() == second["decided"].tolist()
        assert 3 <= int(first["decided"][0]) < 100
        assert int(first["decided"][1]) == 5
        assert first["refusal"] == f"In process 1: {second['refusal']}"


@pytest.mark.slow
def test_work_runs_on_the_device_that_was_asked_for():
    """The first device never holds an array, whichever thread makes it."""
    script = """
import jax
from tests import compiling, grid
compiling.set_up(optimize=False)
jax.config.update("jax_num_cpu_devices", 3)
import probrec as pr
from probrec.ops import backend, executors
from probrec.solvers.blocks.sweeps import Sweeper
first, second, third = jax.devices()
seen, half_step = set(), Sweeper.half_step
def watched(*arguments, **named):
    result = half_step(*arguments, **named)
    seen.update(device for array in jax.live_arrays() for device in array.devices())
    return result
Sweeper.half_step = watched
model = pr.ImplicitMF(2, 0.5, 0.6)
with jax.default_device(second):
    assert executors.in_threads(lambda _: backend.device(), range(4)) == 4 * [second]
    grid.quick_fit(model, grid.data(), pr.ALS(1))
assert seen == {second}, seen
grid.quick_fit(model, grid.data(), pr.ALS(1), devices=[third, second])
assert seen == {second, third}, seen
print("ran")
"""
    assert run_together(["-c", script]) == ["ran\n"]


def test_the_cpu_of_a_machine_with_an_accelerator_gets_the_cpus_settings(monkeypatch):
    def double(x):
        return 2 * x

    for_cpu = backend.compiled(double)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert backend.compiled(double) is not for_cpu
    for device in ("cpu", jax.devices("cpu")[0]):
        with jax.default_device(device):
            assert backend.compiled(double) is for_cpu
            assert executors.in_threads(lambda _: backend.on_cpu(), range(2)) == [True, True]


@pytest.mark.slow
def test_the_device_check_covers_every_solver_and_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    check = importlib.import_module("device_check")
    solvers = {name for name in known_solvers() if hasattr(pr, name)}
    assert {type(case.solver).__name__ for case in check.CASES.values()} == solvers
    assert not any(case.solver.refusal(case.model) for case in check.CASES.values())

    choice = check.CASES["Choice"]
    assert {type(source) for source in choice.model.adapt(choice.data()).sources} == {
        source for source in pr.sources.Source.__subclasses__() if "probrec" in source.__module__
    }
    spread = pd.Series([0.1, 0.2])
    assert check.differences({"spread": 1.5 * spread}, {"spread": spread}) == [pytest.approx(0.5)]

    monkeypatch.setattr(check, "RANK", 2)
    assert check.main(["--small", "--only", "EASE"]) == 0
    printed = capsys.readouterr().out
    assert jax.devices()[0].device_kind in printed
    assert len(re.findall(r"^ +20K .* \d+\.\d+$", printed, re.M)) == 3

    monkeypatch.setattr(gram, "on_cpu", lambda: jax.default_device.value == "cpu")
    assert check.compare("EASE", check.CASES["EASE"])
    inverse = gram.inverse_on_device  # Half precision has the digits of a GPU's default products.
    monkeypatch.setattr(gram, "inverse_on_device", lambda a: inverse(a).astype("f2").astype("f4"))
    monkeypatch.setattr(check, "measure", lambda size: 1 / 0)
    assert check.main(["--small", "--only", "EASE"]) == 1
    assert "Failed: EASE, 20K" in capsys.readouterr().out


@pytest.mark.slow
def test_the_distributed_example():
    command = [ROOT / "examples/distributed.py", f"127.0.0.1:{free_port()}", 2]
    outputs = run_together([*command, 0], [*command, 1])
    errors = [float(output.split("RMSE")[1].split()[0]) for output in outputs]
    assert max(errors) < 0.7


@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (pr.ImplicitMF(2, 0.5, 0.6), pr.ALS(1)),
        pytest.param(
            pr.MF(2, factor_prior=pr.priors.Hierarchical(2), terms=[pr.terms.Drift()]),
            pr.Gibbs(1, 0, 2),
            marks=pytest.mark.slow,
        ),
        pytest.param(pr.PoissonNMF(2, shape=1.3), pr.Multiplicative(1), marks=pytest.mark.slow),
    ],
)
def test_kernels_lower_for_cuda_and_tpu(model, solver, monkeypatch):
    """Every kernel of a fit, its lists and a history is exported, with its real arguments."""
    exported, seen, exporters = {}, set(), set()
    # Only the exporting thread may see an accelerator. Another would compile for one, and JAX
    # would keep that code for later tests.
    monkeypatch.setattr(backend, "on_cpu", lambda: threading.get_ident() not in exporters)

    def exporting(function, *static, **options):
        def call(*arguments):
            if (call_type := (function, jax.tree.structure(arguments))) not in seen:
                seen.add(call_type)
                fresh = backend.jit(
                    lambda *a: function(*a), static_argnums=fixed(arguments, static)
                )
                exporters.add(threading.get_ident())
                module = jax.export.export(fresh, platforms=["cuda", "tpu"])(*arguments)
                exporters.remove(threading.get_ident())
                exported[function.__name__] = module.mlir_module()
            return backend.compiled(function, *static, **options)(*arguments)

        call.lower = backend.compiled(function, *static, **options).lower
        return call

    def fixed(arguments, static):
        return [n for n, a in enumerate(arguments) if static and isinstance(a, str | int)]

    monkeypatch.setattr(draw_scorer, "on_cpu", lambda: False)
    for module in (executors, sweeps, tiles, refitting):
        monkeypatch.setattr(module, "compiled", exporting)
    data = dataclasses.replace(grid.data(), time=np.arange(len(grid.data())) ** 2)
    pr.fit(model, data, solver, progress=False).recommend(range(30), history=grid.newcomer())
    assert ("by_conditional" in exported) == isinstance(model, Conjugate)
    assert ("visit_entries" in exported) == isinstance(model, pr.MF)
    assert len(exported) >= 2
    assert "HIGHEST" in exported["_best_of_tile"]
    assert not any("lapack" in text for text in exported.values())
