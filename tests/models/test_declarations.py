"""What parts and models declare, and what a subclass keeps of it."""

import numpyro
import numpyro.distributions as dist
import pytest

import probrec as pr
from probrec.core import Conjugate, Context
from tests import grid


class OtherCell:
    def cell(self, params, *positions):
        return dist.Laplace()


class Mixed(OtherCell, pr.GaussianMF):
    pass


class Grandchild(Mixed):
    pass


class Restated(Mixed):
    def conditional(self, params, data, side):
        return super().conditional(params, data, side)


class Renamed(pr.GaussianMF):
    pass


class MixedNoise(OtherCell, pr.likelihoods.Gaussian):
    pass


@pytest.mark.parametrize(
    ("model", "is_conjugate", "is_plain"),
    [
        (Renamed(2), True, True),
        (Mixed(2), False, False),
        (Grandchild(2), False, False),
        (Restated(2), True, False),
        (pr.MF(2, MixedNoise(), pr.priors.Normal()), False, False),
    ],
)
def test_a_subclass_keeps_only_what_its_overrides_leave_true(model, is_conjugate, is_plain):
    assert model.has(Conjugate) == is_conjugate
    assert model.score_is_affinity == model.has_ridge_loss == is_plain


def test_a_site_is_not_taken_for_a_built_in_one_by_a_part_of_its_name():
    class Floor(pr.likelihoods.Gaussian):
        def prior(self, data):
            super().prior(data)
            numpyro.sample("noise_floor", dist.HalfNormal())

    assert list(Floor().curvatures({}, Context.of(grid.data()))) == ["noise_floor"]
    own = ["precision_of_clocks", "cutpoint_drift", "seasonal_factors"]
    model = pr.MF(2, pr.likelihoods.Ordinal())
    assert model.identified([*own, "cutpoints", "user_rows", "precision_of_users"]) == own
    model = model.replace(factor_prior=pr.priors.Normal())
    assert model.identified([*own, "cutpoints", "user_factors"]) == [*own, "cutpoints"]
