"""The manual's code runs, its links lead somewhere, and nothing is missing."""

import re
import runpy
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from packaging.requirements import Requirement

import probrec as pr
from tests import grid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    """The page's Python blocks, at their own line numbers, but for those marked `py`."""
    text, code = page.read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.M | re.S):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name == "README.md" else pytest.mark.slow)
        for page in PAGES
        if code_of(page)
    ],
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(code_of(page))
    names = runpy.run_path("page.py", run_name="__main__")
    plt.close("all")
    assert names["pr"] is pr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_compatibility_table_is_what_fit_checks():
    table = (ROOT / "docs/choosing.md").read_text()
    for name, model in grid.MODELS.items():
        if model().fitted_apart:  # The page says that it has its rating model's row.
            assert pr.solvers_for(model()) == pr.solvers_for(model().ratings)
        elif hasattr(pr, name) and isinstance(model(), pr.Model):
            default, *others = (s for s in pr.solvers_for(model()) if hasattr(pr, s))
            assert f"| `{name}` | {default} | {', '.join(others)} |" in table


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    names = set(pr.__all__)
    for package in ("likelihoods", "priors", "sources", "terms"):
        names ^= {package, *(f"{package}.{name}" for name in getattr(pr, package).__all__)}
    assert sorted(re.findall(r"^::: probrec\.(\S+)", text, re.M)) == sorted(names)


@pytest.mark.slow
def test_the_quickstart_on_a_file(tmp_path):
    pr.simulate_ratings().to_frame().to_csv(tmp_path / "ratings.csv", index=False)
    main = runpy.run_path(str(ROOT / "examples/quickstart.py"))["main"]
    errors = main([str(tmp_path / "ratings.csv")])["rmse"]
    assert errors["choice and rating"] < errors["textbook MF"] < 0.85 * errors["global mean"]


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "value"]])
def test_the_quickstart_ranks_events_and_counts(tmp_path, columns):
    frame = pr.simulate_counts(300, 200, 9000).to_frame()
    frame.assign(value=frame["value"] ** 2)[columns].to_csv(tmp_path / "plays.csv", index=False)
    main = runpy.run_path(str(ROOT / "examples/quickstart.py"))["main"]
    scores = main([str(tmp_path / "plays.csv")])["ndcg@10"]
    assert scores["Choice"] > scores["popularity"]


def installed(requirements, found):
    """Add the installed distributions that these requirements lead to, by name."""
    for each in map(Requirement, requirements or []):
        if each.name not in found and (not each.marker or each.marker.evaluate({"extra": ""})):
            found[each.name] = metadata.distribution(each.name)
            installed(found[each.name].requires, found)
    return found


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_wheel_and_a_git_url_install_and_run(tmp_path):
    """With only the declared dependencies, linked from here, and XLA's default settings."""

    def python(*arguments):
        command = [tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin") / "python"]
        run = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert not run.returncode, run.stderr
        return run.stdout

    venv.create(tmp_path / "env", with_pip=True)
    packages = Path(python("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for each in installed(declared, {}).values():
        for name in {file.parts[0] for file in each.files}:
            if not (packages / name).exists():
                (packages / name).symlink_to(each.locate_file(name))
    python("-m", "pip", "wheel", "--no-deps", ROOT)
    programs = {
        next(tmp_path.glob("*.whl")): code_of(ROOT / "README.md"),
        f"git+{ROOT.as_uri()}": "import probrec as pr\n"
        "print(pr.cross_validate({'Biases': pr.Biases()}, pr.simulate_ratings(30, 20)).rmse)",
    }
    for source, program in programs.items():
        python("-m", "pip", "uninstall", "--yes", "probrec")
        python("-m", "pip", "install", source)
        printed = python("-I", "-c", f"{program}\nprint(pr.__file__)")
        assert "rmse" in printed
        assert str(tmp_path) in printed
