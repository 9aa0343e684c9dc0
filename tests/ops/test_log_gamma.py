import numpy as np
import pytest
from scipy.special import gammaln

from probrec.ops.log_gamma import log_gamma_ratio


@pytest.mark.parametrize("a", [1.01, 3.9, 4.1, 50.0, 2e3, 1e5])
def test_the_ratio_is_scipys_in_single_precision_however_large_the_shape(a):
    n, a = np.array([0, 0.5, 3, 20, 500]), float(np.float32(a))
    expected = gammaln(a + n) - gammaln(a) - n * np.log(a)
    found = log_gamma_ratio(np.float32(a), n.astype(np.float32))
    assert np.all(np.abs(found - expected) <= 1e-6 * (5 + n + np.abs(expected)))
