"""Ctrl-C, and resuming from a checkpoint."""

import contextlib
import itertools
import shutil
import signal

import numpy as np
import optax
import pandas as pd
import pytest

import probrec as pr
from probrec.models.base import Model
from probrec.ops import npz
from probrec.solvers import loop
from probrec.solvers.blocks.sweeps import Sweeper
from tests import grid
from tests.grid import pairs

MODEL = pr.GaussianMF(rank=2, noise_scale=0.6, prior_scale=0.5, bias_scale=0.7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@contextlib.contextmanager
def counted(owner, method, ctrl_c_at=None):
    """Count a method's calls, and press Ctrl-C as one of them returns."""
    original, calls = getattr(owner, method), []

    def counting(self, *arguments, **options):
        result = original(self, *arguments, **options)
        calls.append(arguments)
        if len(calls) == ctrl_c_at:
            signal.raise_signal(signal.SIGINT)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, counting)
        with pytest.raises(KeyboardInterrupt) if ctrl_c_at else contextlib.nullcontext():
            yield calls


def steps_in(path):
    history = npz.read(path, "a checkpoint")[0]["history"]
    return history[-1][0] if history else 0


def test_only_a_run_of_known_length_shows_its_total(capsys):
    def shown(**stopping):
        loop.Loop(progress=True).run("Run", lambda *_: (0, 1.0), 0, 77, **stopping)
        return capsys.readouterr().err

    assert "0/77" in shown()
    for text in (shown(until=lambda _, done: done == 3), shown(tolerance=0.1)):
        assert "Run (at most 77 steps)" in text
        assert "/77" not in text


def assert_same(first, second):
    np.testing.assert_equal((first.params, first.stats), (second.params, second.stats))
    pd.testing.assert_frame_equal(first.history, second.history, check_exact=True)


@pairs(lambda pair: isinstance(pair.model, Model))
def test_ctrl_c_stops_within_a_stretch_and_the_run_resumes_exactly(pair, path):
    with counted(loop.tqdm, "update") as stretches:
        whole = pair.fit(grid.data())
    assert max(sum(count) for count in stretches) <= 10
    with counted(loop.tqdm, "update") as later:  # A model that is fitted apart comes last.
        if field := pair.model.fitted_apart:
            grid.quick_fit(getattr(pair.model, field), grid.data())
    with counted(loop.tqdm, "update", ctrl_c_at=len(stretches) - len(later) - 2):
        pair.fit(grid.data(), checkpoint=path)
    assert steps_in(path) == whole.history.index[-3]
    assert_same(pair.fit(grid.data(), checkpoint=path), whole)


@pytest.mark.parametrize(
    ("solver", "calls_a_sweep"),
    [(pr.ALS(sweeps=15, tolerance=0), 2), (pr.Gibbs(warmup=2, draws=4, thin=2), 4)],
    ids=["ALS", "Gibbs"],
)
def test_a_run_resumes_from_the_middle_of_any_sweep(solver, calls_a_sweep, path, monkeypatch):
    monkeypatch.setattr(Sweeper, "precompile", lambda *_: None)
    model = pr.GaussianMF(rank=2) if solver.posterior else MODEL
    whole = grid.quick_fit(model, grid.data(), solver)
    for call in range(1, 25):
        path.unlink(missing_ok=True)
        with counted(Sweeper, "half_step", ctrl_c_at=call):
            grid.quick_fit(model, grid.data(), solver, checkpoint=path)
        done = steps_in(path)
        assert done == (call - 1) // calls_a_sweep
        with counted(Sweeper, "half_step") as calls:
            assert_same(grid.quick_fit(model, grid.data(), solver, checkpoint=path), whole)
        assert len(calls) == calls_a_sweep * (len(whole.history) - done)


def test_a_run_that_lengthens_itself_resumes_after_doubling(path, monkeypatch):
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MOST_DRAWS", 20)
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MOST_SWEEPS", 80)
    monkeypatch.setattr(Sweeper, "precompile", lambda *_: None)
    arguments = pr.GaussianMF(rank=2), grid.data(), pr.Gibbs(warmup=0)
    whole = grid.quick_fit(*arguments)
    assert len(whole.history) > 40
    for call in (4 * 20 + 3, 4 * 20 + 1):  # in the first sweep of each doubling
        with counted(Sweeper, "half_step", ctrl_c_at=call):
            grid.quick_fit(*arguments, checkpoint=path)
    assert steps_in(path) == 40
    assert_same(grid.quick_fit(*arguments, checkpoint=path), whole)


def test_a_killed_run_resumes_from_the_last_periodic_save(path, monkeypatch):
    monkeypatch.setattr(loop.Checkpoint, "seconds", -1)
    solver, snapshots, save = pr.ALS(sweeps=6, tolerance=0), [], loop.Checkpoint.save

    def keeping(checkpoint, position):
        save(checkpoint, position)
        snapshots.append(path.read_bytes())

    monkeypatch.setattr(loop.Checkpoint, "save", keeping)
    whole = grid.quick_fit(MODEL, grid.data(), solver, checkpoint=path)
    path.write_bytes(snapshots[3])
    assert steps_in(path) == 3
    assert_same(grid.quick_fit(MODEL, grid.data(), solver, checkpoint=path), whole)


def test_early_stopping_resumes_with_its_best_parameters(path):
    loose = MODEL.replace(prior_scale=5.0), grid.data(), pr.ALS(sweeps=100, tolerance=0)
    options = {"validation": pr.Interactions.from_frame(grid.UNLISTED)}
    whole = grid.quick_fit(*loose, **options)
    assert len(whole.history) < 100
    with counted(Sweeper, "half_step", ctrl_c_at=2 * len(whole.history) - 2):
        grid.quick_fit(*loose, checkpoint=path, **options)
    assert_same(grid.quick_fit(*loose, checkpoint=path, **options), whole)


def test_a_finished_run_is_not_run_again(path):
    first = grid.quick_fit(MODEL, grid.data(), checkpoint=path)
    with counted(Sweeper, "half_step") as calls:
        assert_same(grid.quick_fit(MODEL, grid.data(), checkpoint=path), first)
    assert not calls
    with pytest.raises(ValueError, match="It is a checkpoint"):
        pr.load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"model": MODEL.replace(prior_scale=0.51)},
        {"model": MODEL.replace(weighted=True)},
        {"solver": pr.ALS(method="exact")},
        {"seed": 1},
        {"data": grid.data(value=grid.FRAME["value"].where(grid.FRAME.index != 7, 2.5))},
        {"data": grid.data(weight=2.0)},
        {"validation": pr.Interactions.from_frame(grid.UNLISTED)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_runs_checkpoint_is_refused_and_left_alone(change, path):
    call = {"model": MODEL, "data": grid.data(), "checkpoint": path}
    grid.quick_fit(**call)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not a checkpoint of this model, solver, seed and data"):
        grid.quick_fit(**call | change)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_an_optimizer_is_known_by_what_it_computes(path):
    def run(optimizer):
        return grid.quick_fit(MODEL, grid.data(), pr.MAP(optimizer, 20), checkpoint=path)

    assert_same(run(optax.adam(0.1)), run(optax.adam(0.1)))
    with pytest.raises(ValueError, match="not a checkpoint of this"):
        run(optax.adam(0.01))


def test_another_kind_of_file_is_never_overwritten(path):
    grid.fitted("GaussianMF", "ALS").save(path)
    for content in (path.read_bytes(), b"user,item,value\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"is not a (probrec )?checkpoint"):
            grid.quick_fit(MODEL, grid.data(), checkpoint=path)
        assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_fails_before_the_first_sweep(path):
    with counted(Sweeper, "half_step") as calls, pytest.raises(ValueError, match="does not exist"):
        grid.quick_fit(MODEL, grid.data(), checkpoint=path / "absent")
    assert not calls


@pytest.mark.parametrize("seconds", [-1, 60], ids=["midway", "at the end"])
@pytest.mark.parametrize("fault", ["a full disk", "a lost folder"])
def test_a_checkpoint_that_cannot_be_written_later_costs_a_warning(
    fault, seconds, path, monkeypatch
):
    solver, resume = pr.ALS(sweeps=4, tolerance=0), loop.Checkpoint.resume

    def full(*arguments, **options):
        raise OSError("No space left on device")

    def resume_then_fail(checkpoint, start):
        position = resume(checkpoint, start)
        if fault == "a full disk":
            monkeypatch.setattr(np, "savez", full)
        else:
            shutil.rmtree(path.parent)
        return position

    monkeypatch.setattr(loop.Checkpoint, "seconds", seconds)
    monkeypatch.setattr(loop.Checkpoint, "resume", resume_then_fail)
    with pytest.warns(UserWarning, match="could not be written"):
        fit = pr.fit(MODEL, grid.data(), solver, checkpoint=path, progress=False)
    assert_same(fit, grid.quick_fit(MODEL, grid.data(), solver))


@pytest.mark.parametrize(
    "change",
    [
        lambda header, arrays: arrays.update({"1": arrays["1"] * np.nan}),
        lambda header, arrays: arrays.update({"1": arrays["1"].view(np.int32)}),
        lambda header, arrays: header.update(history="abc"),
        lambda header, arrays: header["history"].pop(),
        lambda header, arrays: header.pop("finished"),
    ],
)
def test_a_checkpoint_that_was_changed_is_refused(change, path):
    grid.quick_fit(MODEL, grid.data(), checkpoint=path)
    contents = npz.read(path, "a checkpoint")
    change(*contents)
    npz.write(path, *contents)
    with pytest.raises(ValueError, match="has changed since it was written"):
        grid.quick_fit(MODEL, grid.data(), checkpoint=path)


def test_a_run_resumes_where_sums_round_differently_each_time(path):
    """As on a GPU, whose threads add in any order."""
    calls = itertools.count()

    class Rounding(pr.GaussianMF):
        def extras(self, data):
            return {"total": 1 + 1e-6 * next(calls)}

        def settle(self, data, validate):
            return self.replace(noise_scale=0.6 + 1e-6 * next(calls))

    model = Rounding(**MODEL.fields()).replace(noise_scale=None)
    first, again = (grid.quick_fit(model, grid.data(), checkpoint=path) for _ in range(2))
    assert first.model != again.model
    assert_same(first, again)


@pytest.mark.filterwarnings("ignore::probrec.UnusedFeaturesWarning")
def test_features_and_times_are_part_of_a_runs_identity(path):
    def run(ages, start):
        data = grid.data(time=pd.date_range(start, periods=len(grid.FRAME)))
        grid.quick_fit(MODEL, data.with_features(pd.DataFrame({"age": ages})), checkpoint=path)

    for _ in range(2):
        run(range(30), "2020")
    for other in ((range(1, 31), "2020"), (range(30), "2021")):
        with pytest.raises(ValueError, match="not a checkpoint of this"):
            run(*other)
