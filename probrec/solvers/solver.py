"""What a solver is given and what it returns."""

import abc
import dataclasses
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from probrec.core import (
    Cells,
    Context,
    Generative,
    Lookup,
    Params,
    Recommender,
    numpyro_model,
    padding,
    side_of,
)
from probrec.data import Interactions
from probrec.ops import memory, processes
from probrec.ops.backend import compiled
from probrec.ops.executors import Devices, spans_processes
from probrec.ops.sampling import random_key
from probrec.ops.settings import Settings
from probrec.solvers.loop import Loop


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model and its training data.

    Attributes:
        start: for each of the first chains, values to start from; NaN where there is none.
        devices: a mesh's devices, or None for this process's default device.
        whole: for a validation fit, the context of all the training data. Layouts planned for it
            have the final fit's shapes, so both use one compilation.
        cache: what solvers derive from the data alone; copies of a problem share it.
        observations: what the model is fitted to, if that is not the entries of `data`.
    """

    model: Any  # a `Recommender` with whichever capability the solver needs
    data: Interactions
    context: Context
    seed: int = 0
    start: Sequence[Params] = ()
    devices: Devices | None = None
    whole: Context | None = None
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    observations: Cells | None = None

    @functools.cached_property
    def lookups(self) -> dict[str, Lookup]:
        """How the model encodes a cell's time and context."""
        return self.model.lookups(self.data)

    @functools.cached_property
    def cells(self) -> Cells:
        """The entries, on the device."""
        return jax.device_put(self.observations or Cells.of(self.data, self.lookups))

    @property
    def holds_all(self) -> bool:
        """Whether `data` has every entry, and not one process's share of them."""
        return bool((self.data.user_counts == self.context.user_counts).all())

    @property
    def is_shared(self) -> bool:
        """Whether several processes solve it together, and so must take the same decisions."""
        return spans_processes(self.devices)

    def padded(self) -> "Problem":
        """This problem with its sites of groups padded, which `padding.trimmed` undoes."""
        context, start = padding.context(self.model, self.context), self.start
        return dataclasses.replace(
            self, context=context, start=[padding.sites(self.model, each) for each in start]
        )

    def key(self, *stream: int) -> jax.Array:
        """The random key of a numbered stream, such as (purpose, chain, step)."""
        return random_key(self.seed, *stream)

    def initial(self, chain: int = 0) -> Params:
        """Starting values: `start` where it has them, else the model's own."""
        random = np.random.default_rng([self.seed, chain])  # JAX's would need compiling
        deviates = {
            name: random.standard_normal(site.shape, np.float32)
            for name, site in numpyro_model.shapes(self.model, self.context).items()
            if side_of(name) and site.ndim > 1
        }
        params = compiled(numpyro_model.initial)(self.model, self.context, deviates)
        for name, given in self.start[chain].items() if chain < len(self.start) else ():
            params[name] = jax.device_put(np.where(np.isnan(given), params[name], given))
        return params

    def parameter_bytes(self) -> int:
        """The size of one set of parameters."""
        shapes = numpyro_model.shapes(self.model, self.context).values()
        return sum(shape.size * shape.dtype.itemsize for shape in shapes)

    def require_memory(
        self, copies: float, remedy: str, extra: float = 0, dimension: int = 0, draws: float = 0
    ) -> None:
        """Refuse if this many sets of parameters, and `extra` bytes, will not fit on the device.

        Args:
            dimension: a solver that works with square matrices of this size holds about 16 of them.
            draws: further sets of parameters, which are kept on the host.
        """
        each = self.parameter_bytes()
        size = copies * each + extra + 64.0 * dimension**2
        with processes.refusing_together(self.is_shared):  # Their machines may differ.
            memory.require(size, f"Fitting {self.model!r}", remedy, on_host=draws * each)


class Solution(NamedTuple):
    """Parameters, with leading axes (chain, draw) if they are a posterior's."""

    params: Params
    history: pd.DataFrame
    stats: dict[str, np.ndarray] | None = None  # a sampler's, each (chain, draw)


class Solver(Settings, abc.ABC):
    """An algorithm that fits any model with the capability it needs."""

    needs: ClassVar[type | tuple[type, ...]] = Generative
    """The class or protocol that a model must be an instance of, or some of which one serves."""

    lacking: ClassVar[str] = "it is not a generative model"
    """What to say of a model that is not."""

    posterior: ClassVar[bool] = False
    """Whether the result is draws from a posterior, and not a point estimate."""

    markov: ClassVar[bool] = False
    """Whether the draws are Markov chains, whose convergence must be checked."""

    mean_field: ClassVar[bool] = False
    """Whether the sites are drawn independently of each other, in the fours of `svi.FLIPS`."""

    sharded: ClassVar[bool] = False
    """Whether it can run on a device mesh."""

    @classmethod
    def refusal(cls, model: Recommender) -> str | None:
        """Why this solver cannot fit the model, or None if it can."""
        if not any(map(model.has, cls.needs if isinstance(cls.needs, tuple) else [cls.needs])):
            return cls.lacking
        return model.refusal(cls.posterior) if isinstance(model, Generative) else None

    def remarks(self, history: pd.DataFrame) -> list[str]:
        """Warnings about a finished run. `fit` issues them, and `Fit.notes` keeps them."""
        return []

    @abc.abstractmethod
    def solve(self, problem: Problem, loop: Loop) -> Solution:
        """Fit, taking every step through `loop`."""


def add_up(terms: Iterable[ArrayLike]) -> float:
    """The sum of all the values of an objective's terms, on the host and in double precision."""
    return float(sum(np.sum(np.asarray(term), dtype=float) for term in terms))


def known_solvers(root: type[Solver] = Solver) -> dict[str, type[Solver]]:
    """Every concrete solver class that has been defined, by name."""
    found = {} if getattr(root, "__abstractmethods__", None) else {root.__name__: root}
    for child in root.__subclasses__():
        found = known_solvers(child) | found
    return dict(sorted(found.items()))
