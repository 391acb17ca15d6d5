"""What only the harness can show of resident tensors in Python: copies, and GPUs that fail.

tests/client/python/local/test_resident.py runs it, and with it the checks meant for a real GPU.
"""

# ruff: noqa: PT009, PT027
import ctypes
import itertools
import unittest
import unittest.mock

import cupy
import numpy as np
from cupy import producer

cupy.replace_the_extension()

from resident_check import CuPyTest  # noqa: E402, F401

import tdreduce  # noqa: E402

X = np.arange(600, dtype=np.float32).reshape(30, 20) % 17
_MEMORY_MB = itertools.count(100)


def reset(has_driver=True, miscomputes=False, memory_bytes=1 << 30):
    producer.producer_reset(has_driver, miscomputes, ctypes.c_int64(memory_bytes))
    cupy.copied_to_host.clear()


class HarnessTest(unittest.TestCase):
    def setUp(self):
        self.assertEqual(producer.producer_violation(), b"")
        # Clients with equal settings share their engine, and so what it knows of the GPU.
        self.client = tdreduce.Client.local(max_memory_mb=next(_MEMORY_MB))

    def tearDown(self):
        self.assertEqual(producer.producer_violation(), b"")
        reset()

    def open_the_gpu(self):
        self.client.sum(cupy.asarray(X))
        reset()

    def assert_falls_back(self, x, reason, detail, expected=None):
        result = self.client.sum(x, dim=0)
        metrics = self.client.last_metrics
        self.assertEqual((metrics.device, metrics.fallback_reason), ("cpu", reason))
        self.assertIn(detail, metrics.fallback_detail)
        self.assertIsInstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), X.sum(0) if expected is None else expected)

    def test_nothing_comes_to_the_host(self):
        self.open_the_gpu()
        x, mask = cupy.asarray(X), cupy.asarray(np.int8(X > 3))
        self.client.stats({"a": x, "b": x.T}, ["var", "median", "softmax", "cumsum"], dim=0)
        self.client.mean([x, x], dim=0)
        self.client.mean(x, mask=mask, out=cupy.empty((), np.float64))
        self.client.value_and_grad(lambda x: (x - x.mean(0)).square().sum(), x)
        self.assertEqual((cupy.copied_to_host, producer.producer_downloaded_bytes()), ([], 0))

    def test_an_index_and_weights_do(self):
        self.open_the_gpu()
        index, weights = cupy.asarray(np.arange(30) % 4), cupy.asarray(np.ones((30, 1)))
        self.client.segment_reduce(cupy.asarray(X), index, "sum", weights=weights)
        self.assertCountEqual(cupy.copied_to_host, [("int64", (30,)), ("float64", (30, 1))])
        self.client.groupby(cupy.asarray(X), index, ["sum", "softmax"])
        self.assertEqual({dtype for dtype, _ in cupy.copied_to_host[2:]}, {"int64"})
        self.assertEqual(producer.producer_downloaded_bytes(), 0)

    def test_a_thousand_leaves_take_two_launches(self):
        self.open_the_gpu()
        self.client.var({str(key): cupy.asarray(X[:2]) for key in range(1000)}, dim=0)
        self.assertEqual(producer.producer_launches(), 2)

    def test_a_mask_on_the_gpu_does_not_take_host_data_there(self):
        self.assertEqual(self.client.sum(X, mask=cupy.asarray(X > 3)), X[X > 3].sum())
        self.assertEqual(self.client.last_metrics.device, "cpu")

    def test_leaves_on_two_gpus_get_results_on_their_own(self):
        with cupy.Device(1):
            large = cupy.asarray(X)
        sums = self.client.sum({"small": cupy.asarray(X[:3]), "large": large}, dim=0)
        self.assertEqual(cupy.copied_to_host, [("float32", (3, 20)), ("float32", (20,))])
        self.assertEqual([each.device.id for each in sums.values()], [0, 1])
        np.testing.assert_array_equal(sums["small"].get(), X[:3].sum(0))
        np.testing.assert_array_equal(sums["large"].get(), X.sum(0))

    def test_without_a_driver(self):
        reset(has_driver=False)
        self.assert_falls_back(cupy.asarray(X), "device_unavailable", "no NVIDIA driver")
        with self.assertRaisesRegex(tdreduce.Error, "no NVIDIA driver"):
            self.client.sum(cupy.asarray(X), device="cuda")

    def test_a_gpu_that_fails_its_test(self):
        reset(miscomputes=True)
        self.assert_falls_back(cupy.asarray(X), "device_unhealthy", "self-test")

    def test_a_gpu_that_lacks_memory_is_tried_again(self):
        x = cupy.asarray(X)
        reset(memory_bytes=0)
        # Not even a result could be put there, but a description is made of Python's numbers.
        self.assertEqual(self.client.describe(x)[""]["max"], 16)
        self.assertEqual(self.client.last_metrics.fallback_reason, "out_of_memory")
        reset()
        self.client.sum(x)
        self.assertEqual(self.client.last_metrics.device, "cuda")

    def test_a_list_that_the_gpu_has_no_room_to_stack(self):
        x = cupy.asarray(X)
        self.open_the_gpu()
        with unittest.mock.patch.object(cupy, "stack", side_effect=MemoryError):
            self.assert_falls_back([x, x], "out_of_memory", "Memory", 2 * X)

    def test_an_approximate_quantile_runs_on_the_cpu_for_no_fault(self):
        median = self.client.median(cupy.asarray(X), approx=True)
        metrics = self.client.last_metrics
        self.assertEqual((metrics.device, metrics.fallback_reason), ("cpu", None))
        self.assertAlmostEqual(median.get(), np.median(X), delta=1)


if __name__ == "__main__":
    unittest.main()
