"""A model as a function of unconstrained values of about unit size, for gradient methods."""

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import biject_to

from probrec.core import Cells, Context, Generative, Params, Scalar, numpyro_model, side_of
from probrec.ops import sums
from probrec.ops.backend import jit
from probrec.ops.frozen import Frozen
from probrec.ops.sampling import Key


class Target(Frozen):
    """The log joint of the sample sites that are not `fixed`."""

    model: Generative
    context: Context
    fixed: Params

    @jit
    def unconstrain(self, params: Params) -> Params:
        """`params` as free values: unconstrained, and divided by their typical sizes."""
        free = {}

        def choose(name: str, fn: Distribution) -> jax.Array:
            if name not in self.fixed:
                unit = numpyro_model.unit(self.model, self.context, name, fn)
                # A start on the edge of the support, such as an exact zero, moves e^-10 inside it.
                value = biject_to(fn.support).inv(params[name])
                free[name] = jnp.nan_to_num(value, neginf=-10, posinf=10) / unit
            return params[name]

        numpyro_model.run_prior(self.model, self.context, choose)
        return free

    def _run(self, free: Params) -> tuple[numpyro_model.Run, Scalar]:
        log_jacobians = []

        def choose(name: str, fn: Distribution) -> jax.Array:
            if name in self.fixed:
                return self.fixed[name]
            transform = biject_to(fn.support)
            unit = numpyro_model.unit(self.model, self.context, name, fn)
            value = transform(free[name] * unit)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free[name] * unit, value)))
            log_jacobians.append(jnp.log(jnp.broadcast_to(unit, free[name].shape)).sum())
            return value

        return numpyro_model.run_prior(self.model, self.context, choose), sum(log_jacobians)

    @jit
    def constrain(self, free: Params) -> Params:
        """All the parameters, the fixed and the deterministic ones too."""
        return self._run(free)[0].params

    def log_density(
        self,
        free: Params,
        cells: Cells,
        share: Scalar = 1.0,
        key: Key | None = None,
        *,
        jacobian: bool,
    ) -> jax.Array:
        """The log joint; an unbiased estimate if `cells` are a `share` of all or `key` is given.

        With `jacobian` it is the density of the free values, which samplers need. Without, its
        mode is the model's own.
        """
        run, log_jacobian = self._run(free)
        observed = sums.entry_sum(numpyro_model.observed_terms, self.model, run.params, cells)
        unobserved = numpyro_model.unobserved_term(self.model, self.context, run.params, key)
        return run.log_prior() + observed / share + unobserved + (log_jacobian if jacobian else 0)

    def holding_scales(self, params: Params) -> "Target":
        """This target with the shared sites that are scales or precisions fixed at `params`."""
        sites = numpyro_model.sampled(self.model, self.context)
        held = {name: params[name] for name in sites if sites[name] and not side_of(name)}
        return self.replace(fixed=self.fixed | held)
