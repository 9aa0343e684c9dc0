"""The probability of each item at each rank, when items are drawn in turn without replacement.

Let item i arrive after an exponential time of rate p_i. The order of arrival is then such a list
(the Plackett-Luce model), and i has rank r, counted from 0, if r others arrive before it:

    P(i has rank r) = integral over t of p_i exp(-p_i t) P(r others have arrived by t)

The number of others is a sum of independent Bernoulli variables, so its generating function is the
product over j other than i of f_j(z) = exp(-p_j t) + z (1 - exp(-p_j t)). One product over all
items, divided by f_i, serves every i. It is integrated at some points z on a circle, and a discrete
Fourier transform of those values gives the coefficient of each z^r.
"""

import numpy as np
from scipy.special import gammainccinv

_ERROR = 1e-10
"""Each approximation is of about this size. Rounding errors grow by its inverse square root."""

_FIRST_NODE = -3.0
"""The time is then exp(-3 - e^3), which is about `_ERROR`."""


def rank_probabilities(log_weights: np.ndarray, k: int) -> np.ndarray:
    """(rows, k, items), from (rows, items) log weights, of which -inf is an item never drawn."""
    highest = log_weights.max(1, keepdims=True, initial=np.finfo(float).min)
    # Above exp(-600), every time of the integral is finite.
    rates = np.where(log_weights > -np.inf, np.exp((log_weights - highest).clip(-600)), 0)
    rates /= rates.sum(1, keepdims=True).clip(1)
    if k == 1:
        return rates[:, None]

    # With 2k points, the coefficient of z^(r + 2k) leaks into that of z^r, times the radius^2k.
    # Those of the lower half circle are conjugates. None is real, so no factor is 0.
    points = _ERROR ** (0.5 / k) * np.exp(1j * np.pi * (np.arange(k) + 0.5) / k)
    lengths = np.minimum(np.count_nonzero(rates, axis=1), k)
    values = np.zeros((len(rates), k, rates.shape[1]), complex)
    for time, width in zip(*_nodes(rates, lengths, k), strict=True):
        waiting = np.exp(-time * rates)[:, None]
        factors = waiting * (1 - points[:, None]) + points[:, None]
        np.divide(factors.prod(2, keepdims=True), factors, out=factors)
        factors *= width * rates[:, None] * waiting
        values += factors
    found = (points ** -np.arange(k)[:, None] @ values).real / k
    return found.clip(0, 1) * (np.arange(k) < lengths[:, None])[..., None]


def _nodes(rates: np.ndarray, lengths: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The times and weights of the trapezoid rule in s, where t = exp(s - exp(-s)).

    Until a list is full, items arrive at least at the rate of all but its length - 1 likeliest.
    A gamma quantile over that rate therefore bounds the time.
    """
    slowest = np.sort(rates).cumsum(1)[np.arange(len(rates)), -lengths]
    end = gammainccinv(k, _ERROR) / slowest.min(initial=1, where=lengths > 0)
    # The k-th arrival's log time has a standard deviation of at least 1 / sqrt(k). The rule is
    # exact to about 1e-8 with steps a little shorter than that.
    step = 1 / np.sqrt(k + 10)
    s = np.arange(_FIRST_NODE, np.log(end) + 2 * step, step)
    times = np.exp(s - np.exp(-s))
    return times, step * times * (1 + np.exp(-s))
