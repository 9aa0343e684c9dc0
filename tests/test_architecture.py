import ast
import collections
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import probrec as pr

ROOT = Path(pr.__file__).parent
LAYERS = [
    "ops",
    "data",
    "core",
    "solvers",
    "serving",
    "storage",
    "models",
    "results",
    "autotune",
    "fitting",
    "analysis",
    "testing",
]
MODULES = [path for path in sorted(ROOT.rglob("*.py")) if path != ROOT / "__init__.py"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_one_way():
    for path in MODULES:
        layer = path.relative_to(ROOT).with_suffix("").parts[0]
        for package, *parts in imports(path):
            if package == "probrec":
                assert LAYERS.index(parts[0]) <= LAYERS.index(layer), (path, parts)


def test_no_imports_run_in_a_circle():
    names = {path.relative_to(ROOT.parent).with_suffix("").parts: path for path in MODULES}
    names = {name[:-1] if name[-1] == "__init__" else name: path for name, path in names.items()}

    def module_of(parts):
        return next((parts[:n] for n in range(len(parts), 0, -1) if parts[:n] in names), None)

    graph = {name: {module_of((*each,)) for each in imports(path)} for name, path in names.items()}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(names) + 1


def test_no_two_modules_have_one_name():
    counts = collections.Counter(path.stem for path in MODULES if path.stem != "__init__")
    assert [name for name, count in counts.items() if count > 1] == []


def test_kernels_know_nothing_of_pandas():
    for path in (ROOT / "ops").glob("*.py"):
        assert "pandas" not in {parts[0] for parts in imports(path)}, path


def test_importing_is_light_and_changes_no_jax_setting():
    script = """
import gc, sys, jax
before = dict(jax.config.values)
import probrec
assert gc.isenabled() and gc.get_freeze_count() < 1000
assert {name: jax.config.values[name] for name in before} == before
heavy = {"arviz", "matplotlib", "pooch", "xarray", "scipy.optimize", "scipy.stats"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
jax.config.update("jax_num_cpu_devices", 2)  # raises once a back end has started
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT.parent)


@pytest.mark.slow
def test_fitting_needs_only_the_numerical_libraries():
    script = """
import sys
sys.modules.update(dict.fromkeys(["arviz", "matplotlib", "pooch", "pyarrow", "threadpoolctl"]))
import probrec as pr
assert len(pr.fit(pr.ImplicitMF(2, 1, 1), pr.simulate_counts(30, 20, 100)).recommend(k=1)) == 30
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT.parent)


def test_nothing_uses_a_private_module_of_jax():
    for path in [*MODULES, *Path(__file__).parent.rglob("*.py")]:
        for package, *parts in imports(path):
            assert not (package in ("jax", "jaxlib") and parts and parts[0][0] == "_"), path


def test_everything_compiles_through_the_jit_that_sets_the_precision():
    assert [path.name for path in MODULES if "jax.jit" in path.read_text()] == ["backend.py"]
