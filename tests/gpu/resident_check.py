"""The Python package on tensors that lie on a GPU. It needs NumPy and torch, but no pytest.

Each library that is installed and sees a GPU is checked. Expected values are NumPy's.
"""

# ruff: noqa: PT009, PT027
import asyncio
import concurrent.futures
import importlib
import os
import unittest

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tdreduce

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

X = np.random.default_rng(1).normal(size=(45, 14)).astype(np.float32)
INDEX = np.arange(45, dtype=np.int32) * 7 % 5


def imported(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"{name} is not installed") from None


def softmax(x, axis):
    powers = np.exp(np.float64(x))
    return powers / powers.sum(axis, keepdims=True)


class HostTest(unittest.TestCase):
    def test_the_extension_computes_on_the_cpu(self):
        client = tdreduce.Client.local()
        assert_allclose(client.var(X, dim=0), np.float64(X).var(0, ddof=1), rtol=1e-6)
        self.assertEqual(client.last_metrics.device, "cpu")


class Checks:
    """For each library, which supplies `to_gpu`, `to_host` and `gpu_of`."""

    def setUp(self):
        self.client = tdreduce.Client.local()

    def check(self, result, expected, device="cuda"):
        metrics = self.client.last_metrics
        self.assertEqual((metrics.device, metrics.fallback_detail), (device, ""))
        self.assertEqual(self.gpu_of(result), 0)
        assert_allclose(self.to_host(result), expected, rtol=1e-5, atol=1e-6)

    def test_every_kind_of_step(self):
        client, x = self.client, self.to_gpu(X)
        self.check(client.var(x, dim=0), np.float64(X).var(0, ddof=1))
        self.check(client.sum(x), np.float64(X).sum())
        self.check(client.argmax(x, dim=1), X.argmax(1))
        self.check(client.median(x, dim=0), np.median(X, 0))
        self.check(client.softmax(x, dim=1), softmax(X, 1))
        self.check(client.cumsum(x, dim=0), np.float64(X).cumsum(0))
        self.check(client.topk(x, 3, dim=0).values, -np.sort(-X, 0)[:3])
        self.check(client.histogram(x, 6).counts, np.histogram(np.float64(X), 6)[0])
        self.check(client.cov(x, dim=0), np.cov(np.float64(X).T))
        self.check(client.sum(x[:0], dim=1), np.empty(0))

    def test_the_bits_are_those_of_the_same_call_from_the_host(self):
        ops = ["sum", "var", "logsumexp", "softmax", "cumsum"]
        uploaded = tdreduce.Client.local(device="cuda").stats(X, ops, dim=0)
        for op, result in self.client.stats(self.to_gpu(X), ops, dim=0).items():
            assert_array_equal(self.to_host(result), uploaded[op], op)

    def test_views(self):
        x = self.to_gpu(X)
        for view in (lambda a: a[1:], lambda a: a[3], lambda a: a[::2, 1::3], lambda a: a.T):
            self.check(self.client.sum(view(x), dim=0), np.float64(view(X)).sum(0))
            self.check(self.client.softmax(view(x), dim=-1), softmax(view(X), -1))

    def test_masks_weights_and_indices(self):
        client, x, weights = self.client, self.to_gpu(X), np.abs(X[:, :1])
        expected = np.where(X > 0, np.float64(X), 0).sum(0)
        for mask in (self.to_gpu(X > 0), self.to_gpu(np.int32(X > 0) * 5), X > 0):
            self.check(client.sum(x, dim=0, mask=mask), expected)
        mean = client.mean(x, dim=0, weights=self.to_gpu(weights))
        self.check(mean, np.average(np.float64(X), 0, weights[:, 0]))
        sums = [np.float64(X)[np.equal(INDEX, segment)].sum(0) for segment in range(5)]
        self.check(client.segment_reduce(x, self.to_gpu(INDEX), "sum"), sums)
        spread = self.to_gpu(np.repeat(INDEX[:, None], 14, 1))
        self.check(client.scatter_reduce(x[:5], 0, spread, x, "sum"), X[:5] + sums)

    def test_groups(self):
        keys, maxima = self.client.groupby(self.to_gpu(X), self.to_gpu(INDEX * 10), "amax")
        self.check(keys, [0, 10, 20, 30, 40])
        self.check(maxima, [X[np.equal(INDEX, group)].max(0) for group in range(5)])

    def test_a_bad_index_is_refused_and_the_gpu_stays_usable(self):
        x = self.to_gpu(X)
        with self.assertRaisesRegex(tdreduce.InvalidArgumentError, "index"):
            self.client.segment_reduce(x, self.to_gpu(INDEX * 1000), "sum", num_segments=5)
        self.check(self.client.amax(x), X.max())

    def test_a_dict_with_leaves_on_the_host_and_the_gpu(self):
        means = self.client.mean({"host": X, "nested": {"gpu": self.to_gpu(X + 1)}}, dim=0)
        self.check(means["nested"]["gpu"], np.float64(X + 1).mean(0))
        self.assertIsInstance(means["host"], np.ndarray)
        assert_allclose(means["host"], np.float64(X).mean(0), rtol=1e-6)

    def test_a_list_of_dicts(self):
        states = [{"w": self.to_gpu(X * scale)} for scale in (1, 2)]
        self.check(self.client.mean(states, dim=0, weights=[1, 3])["w"], X * 1.75)

    def test_an_expression_and_its_gradient(self):
        value, (gradient,) = self.client.value_and_grad(
            lambda x: (x - x.mean(0)).square().sum(), self.to_gpu(X)
        )
        centred = X - np.float64(X).mean(0)
        self.check(value, np.square(centred).sum())
        self.check(gradient, 2 * centred)

    def test_an_accumulator(self):
        running = self.client.accumulator(["var"], dim=0)
        tall = np.tile(X, (30, 1))
        for scale in (1, 2):
            running.update(self.to_gpu(tall * scale))
        result = running.result()["var"]
        self.assertEqual(self.gpu_of(result), 0)
        expected = np.float64([*tall, *tall * 2]).var(0, ddof=1)
        assert_allclose(self.to_host(result), expected, rtol=1e-6)

    def test_the_cpu_can_be_asked_for(self):
        self.check(self.client.amin(self.to_gpu(X), dim=0, device="cpu"), X.min(0), "cpu")

    def test_threads_and_asyncio(self):
        inputs = [self.to_gpu(X + shift) for shift in range(4)]

        async def gathered():
            client = tdreduce.AsyncClient.local()
            return await asyncio.gather(*(client.amax(x, dim=0) for x in inputs))

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            threaded = list(pool.map(lambda x: self.client.amax(x, dim=0), inputs))
        for results in (threaded, asyncio.run(gathered())):
            for shift, result in enumerate(results):
                self.assertEqual(self.gpu_of(result), 0)
                assert_array_equal(self.to_host(result), (X + shift).max(0))


class TorchTest(Checks, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.torch = imported("torch")
        if not cls.torch.cuda.is_available():
            raise unittest.SkipTest("torch sees no GPU")

    def to_gpu(self, array):
        return self.torch.from_numpy(array).cuda()

    def to_host(self, tensor):
        return tensor.cpu().numpy()

    def gpu_of(self, tensor):
        return tensor.get_device()

    def keep_busy(self):
        """Holds the current stream back for far longer than a call takes."""
        self.torch.cuda._sleep(200_000_000)

    def test_it_waits_for_a_side_stream_that_writes_the_input(self):
        torch = self.torch
        x, index = torch.zeros(1 << 20, device="cuda"), torch.zeros(8, device="cuda").long()
        self.client.sum(x)  # Opening the GPU would take longer than the stream does.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.keep_busy()
            x.fill_(2)
            self.check(self.client.sum(x), 2 << 20)
            self.keep_busy()
            x.fill_(3)
            self.assertEqual(self.client.describe(x)[""]["min"], 3)
            self.keep_busy()
            index.fill_(1)
            self.check(self.client.segment_reduce(x[:8], index, "sum", num_segments=2), [0, 24])

    def test_results_are_complete_on_every_stream(self):
        torch = self.torch
        x = torch.ones(1 << 24, device="cuda")
        result = self.client.cumsum(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            self.assertEqual(result[-1].item(), 1 << 24)

    def test_a_freed_result_is_not_overwritten_while_a_side_stream_reads_it(self):
        torch = self.torch
        x = torch.ones(1 << 20, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            result = self.client.cumsum(x)
            self.keep_busy()
            last = result[-1].clone()
            del result
            self.client.softmax(x)
            self.assertEqual(last.item(), 1 << 20)

    def test_tensors_that_are_cut_into_tiles(self):
        torch = self.torch
        x = torch.randn(1200, 20001, device="cuda")
        from_host = tdreduce.Client.local(device="cuda")
        for view in (x, x[1:, 1:], x.T):
            on_host = view.cpu()
            for dim in (0, 1):
                results = self.client.stats(view, ["var", "softmax"], dim=dim)
                self.assertEqual(self.client.last_metrics.device, "cuda")
                uploaded = from_host.stats(on_host, ["var", "softmax"], dim=dim)
                for op, result in results.items():
                    self.assertTrue(torch.equal(result.cpu(), uploaded[op]), op)
                    expected = getattr(view.double(), op)(dim).float()
                    torch.testing.assert_close(result, expected, rtol=1e-6, atol=0)

    def test_a_median_of_more_samples_than_a_tile_holds(self):
        x = self.torch.randn((1 << 25) + 1, device="cuda")
        self.check(self.client.median(x), x.median().item())

    def test_bfloat16_parameters_and_expanded_tensors(self):
        torch = self.torch
        x = torch.nn.Parameter(self.to_gpu(X).bfloat16())
        mean = self.client.mean(x, dim=0, dtype=torch.float32)
        self.check(mean, self.to_host(x.detach().double().mean(0)))
        self.assertEqual(self.client.amax(x, dim=0).dtype, torch.bfloat16)
        self.check(self.client.sum(self.to_gpu(X[0]).expand(8, 14), dim=0), 8 * X[0])

    def test_out(self):
        out = self.torch.empty(14, dtype=self.torch.float64, device="cuda")
        self.assertIs(self.client.amax(self.to_gpu(X), dim=0, out=out), out)
        self.check(out, X.max(0))

    def test_another_gpu_and_the_current_device_stays(self):
        torch = self.torch
        if torch.cuda.device_count() < 2:
            self.skipTest("there is one GPU")
        result = self.client.amax(self.to_gpu(X).to("cuda:1"), dim=0)
        self.assertEqual((self.client.last_metrics.device, result.get_device()), ("cuda", 1))
        self.assertEqual(torch.cuda.current_device(), 0)
        assert_array_equal(self.to_host(result), X.max(0))


class JaxTest(Checks, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.jax = imported("jax")
        if cls.jax.default_backend() != "gpu":
            raise unittest.SkipTest("JAX sees no GPU")

    def to_gpu(self, array):
        return self.jax.device_put(array)

    def to_host(self, array):
        return np.asarray(array)

    def gpu_of(self, array):
        return array.device.local_hardware_id if array.device.platform == "gpu" else None


class CuPyTest(Checks, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.cupy = imported("cupy")

    def to_gpu(self, array):
        return self.cupy.asarray(array)

    def to_host(self, array):
        return array.get()

    def gpu_of(self, array):
        return array.device.id

    def test_negative_strides(self):
        x = self.to_gpu(X)[::-1, ::-2]
        self.check(self.client.cumsum(x, dim=0), np.float64(X)[::-1, ::-2].cumsum(0))


if __name__ == "__main__":
    unittest.main(verbosity=2)
