"""Every part's Gibbs step passes the joint-distribution test, and fails it when it is broken.

A fault is a float, so the right and the broken steps share one compilation.
"""

import numpy as np
import pytest

import probrec as pr
from probrec import likelihoods, priors, terms
from probrec.testing import joint_distribution
from tests import grid

pytestmark = pytest.mark.slow

N = len(grid.FRAME)
FRAME = grid.FRAME.assign(time=np.arange(N) % 11 // 2, x=np.arange(N) % 7, shelf=np.arange(N) % 3)


def breakable(kind, method, spoil):
    """`kind` with a `fault`, by which `spoil` changes the result of one of its methods."""

    def spoiled(self, *arguments):
        return spoil(getattr(kind, method)(self, *arguments), self.fault)

    members = {"__annotations__": {"fault": float}, "fault": 1.0, method: spoiled}
    return type(kind.__name__, (kind,), members)


def scaled(prefix):
    return lambda new, fault: {n: a * fault if n.startswith(prefix) else a for n, a in new.items()}


def latent(kind):
    return breakable(kind, "working", lambda pair, fault: (pair[0] * fault**2, pair[1]))


NORMAL = breakable(priors.Normal, "update", scaled("prior_scale"))
COMPOSITIONS = {
    "ordinal": pr.MF(
        1,
        latent(likelihoods.Ordinal)(per_user=True, uneven=True),
        breakable(priors.Hierarchical, "update", scaled("precision"))(2),
        [breakable(terms.Group, "update", scaled("effect"))("shelf")],
    ),
    "shared cut points": pr.MF(
        1,
        latent(likelihoods.Ordinal)(link="logit"),
        priors.Normal(bias_scale=0.8),
        [terms.Group("shelf", scale=0.5), terms.Linear("x")],
    ),
    "student": pr.MF(
        2,
        latent(likelihoods.StudentT)(freedom=None),
        NORMAL(weighted=True),
        [breakable(terms.Linear, "update", scaled("coefficient"))("x"), terms.Drift((0.0,), 2)],
    ),
    "gaussian": pr.MF(
        1,
        breakable(likelihoods.Gaussian, "update", scaled("user_"))(uneven=True),
        priors.Normal(),
        [],
    ),
    "bernoulli": pr.MF(
        1, latent(likelihoods.Bernoulli)("logit"), priors.Normal(), [terms.Group("shelf", "item")]
    ),
}


def broken(model):
    """The model with each of its breakable parts broken in turn."""
    for name in ("likelihood", "factor_prior"):
        if hasattr(part := getattr(model, name), "fault"):
            yield model.replace(**{name: part.replace(fault=1.3)})
    if model.terms and hasattr(model.terms[0], "fault"):
        yield model.replace(terms=[model.terms[0].replace(fault=1.3), *model.terms[1:]])


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_the_right_steps_pass_and_each_broken_one_fails(name):
    frame = FRAME.assign(value=FRAME["value"] % 2) if name == "bernoulli" else FRAME
    data = pr.Interactions.from_frame(frame, context=["x", "shelf"])
    model = COMPOSITIONS[name].adapt(data)
    found = joint_distribution.departures(model, data)
    assert max(found.values()) < 4, found
    worst = [max(joint_distribution.departures(wrong, data).values()) for wrong in broken(model)]
    assert min(worst) > 6, worst
