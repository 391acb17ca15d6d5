"""The other tests are only as strict as `assert_meets_contract`."""

import numpy as np
import pytest

import oracle


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "norm", "logsumexp", "prod", "amax"])
@pytest.mark.parametrize(("dtype", "ulps"), [("bfloat16", 2), ("float32", 2), ("float64", 32)])
def test_a_result_that_is_slightly_off_fails(op, dtype, ulps):
    x = np.random.default_rng(0).uniform(1, 2, (3, 8)).astype(dtype)
    right = oracle.exact(op, x).astype(np.float64).astype(dtype)
    oracle.assert_meets_contract(right, op, x)
    off = (right.view(f"u{right.itemsize}") + ulps).view(dtype)
    for wrong in (off, np.full_like(right, np.nan), np.full_like(right, np.inf)):
        with pytest.raises(AssertionError, match=f"{op} gave"):
            oracle.assert_meets_contract(wrong, op, x)
