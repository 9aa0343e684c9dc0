"""What `help` and notebooks show of the public names."""

import doctest
import html.parser
import inspect
import pydoc
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import probrec as pr
from probrec.ops.settings import Count, Positive, Settings

ROOT = Path(__file__).parents[1]
HOOKS = ("adapt", "extras", "open_settings", "refusal", "remarks", "replace", "starts", "units")


def members(value):
    """The names within a module or a class that users call or override."""
    if inspect.ismodule(value):
        own = [n for n, v in vars(value).items() if getattr(v, "__module__", "") == value.__name__]
        return getattr(value, "__all__", own)
    if not inspect.isclass(value) or (
        issubclass(value, Settings) and not inspect.isabstract(value)
    ):
        return []  # The methods of a built-in model or solver are hooks, described by their base.
    methods = [name for name in vars(value) if inspect.isroutine(getattr(value, name))]
    inherited = HOOKS if value is pr.Model else ()
    return [
        n for n in (*methods, *inherited) if getattr(value, n).__doc__ or n not in overrides(value)
    ]


def overrides(kind):
    return {name for base in kind.__mro__[1:] for name in vars(base)}


def public(name, value, owner=None):
    """(name, class or function, its class) of a name and of everything public within it."""
    if callable(value):
        yield name, value, pr.Model if owner is pr.FactorModel else owner
    for member in members(value):
        if member[0] != "_":
            yield from public(f"{name}.{member}", getattr(value, member), value)


PUBLIC = {found[0]: found[1:] for name in pr.__all__ for found in public(name, getattr(pr, name))}


def described(value, sections="Args|Attributes"):
    """The names that have an entry in some sections of a docstring."""
    text = inspect.cleandoc(value.__doc__ or "")
    bodies = re.findall(rf"^(?:{sections}):.*\n((?:    .*\n?)+)", text, re.M)
    entries = re.findall(r"^    ([\w*][\w*, ]*): \S", "\n".join(bodies), re.M)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def faults(value, owner=None):
    """What a docstring lacks, or has too much of."""
    text = value.__doc__ or ""
    if not text or text.startswith(f"{value.__name__}("):  # as a dataclass writes for itself
        return {"a docstring"}
    if inspect.isclass(value) and issubclass(value, Warning | pd.DataFrame):
        return set()  # Their constructors are not ours.
    parameters = set(inspect.signature(value).parameters) - {"self"}
    shared = described(owner, "Other Parameters") if inspect.isclass(owner) else set()
    return (parameters - described(value) - shared) | (described(value, "Args") - parameters)


def test_every_public_parameter_is_described():
    assert {"fit", "Fit.predict", "Model.adapt", "plots.history", "terms.Drift"} <= PUBLIC.keys()
    assert not {name: found for name, each in PUBLIC.items() if (found := faults(*each))}


def test_that_check_can_fail():
    class Silent(Settings):
        rank: int = 2

    class Partial(Settings):
        """Mentions `rank`.

        Args:
            width, gone: described.
        """

        rank: int = 2
        width: int = 2

    assert faults(Silent) == {"a docstring"}
    assert faults(Partial) == {"rank", "gone"}


EXAMPLES = [name for name, (value, _) in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def test_the_main_calls_have_examples():
    main = {"read", "split", "fit", "evaluate", "compare", "Fit.predict", "Fit.recommend", "MF"}
    assert main <= set(EXAMPLES)
    sources = (path.read_text() for path in (ROOT / "probrec").rglob("*.py"))
    assert sum(text.count("Examples:\n") for text in sources) == len(EXAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = PUBLIC[name][0].__doc__, {"pr": pr, "pd": pd}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


def test_help_shows_plain_types():
    assert "(rank: int | None = None, noise_scale: float |" in str(inspect.signature(pr.GaussianMF))
    for name, (value, _) in PUBLIC.items():
        if inspect.isfunction(value) or (inspect.isclass(value) and issubclass(value, Settings)):
            assert not re.search(r"Annotated|Bound\(|<lambda>", pydoc.render_doc(value)), name


def test_a_field_has_the_bounds_of_its_latest_declaration():
    class Bounded(Settings):
        rank: Count = 1
        scale: Positive | None = None

    class Freed(Bounded):
        rank: int = 1

    assert Freed(rank=-1).rank == -1
    with pytest.raises(ValueError, match="rank must be a whole number, 1 or more"):
        Bounded(rank=-1)
    with pytest.raises(ValueError, match="scale must be a positive number or None"):
        Freed(scale=0)


def test_the_package_is_built_with_its_own_version():
    source = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["version"]
    assert f'__version__ = "{pr.__version__}"' in (ROOT / source["path"]).read_text()


class Display(html.parser.HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(value._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += f"{data}\n"


def test_users_text_stays_text_in_notebooks():
    frame = pd.DataFrame({"<u>": ["<b>", "a&lt;"], "item": ["<i>", "x"], "rating": 3, "<s>": 0})
    data = pr.Interactions.from_frame(frame, user="<u>", context=["<s>"])
    data = data.with_features(items=pd.DataFrame({"<em>": [1]}, ["x"]))
    with pytest.warns(pr.UnusedFeaturesWarning):
        fit = pr.fit(pr.GlobalMean(), data)
    fit.details["notes"] = ["<hr>"]
    for value, texts in [
        (data, ["<b>", "a&lt;", "<i>", "<u>", "<s>", "<em>", "ratings 3 to 3"]),
        (data.take([]), ["entries\n0\n"]),
        (pr.MF(rank=3, terms=[pr.terms.Group("<s>")]), ["MF", "rank\n3\n", "Group", "<s>"]),
        (fit, ["GlobalMean", "Direct", "<b>", "<hr>"]),
    ]:
        shown = Display(value)
        assert shown.tags <= {"table", "thead", "tr", "th", "td", "div"}
        assert not [text for text in texts if text not in shown.text]
