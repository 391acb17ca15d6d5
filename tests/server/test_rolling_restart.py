"""Two replicas are replaced in turn while clients keep calling."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

CALLERS = 4
ANSWERED = (
    'grpc_server_handled_total{grpc_code="OK",grpc_method="Reduce",'
    'grpc_service="tdreduce.v1.ReductionService",grpc_type="unary"}'
)


@contextlib.contextmanager
def sdk(target, _wire):
    """It goes on calling a replica that is draining, and relies on its retries."""
    import tdreduce

    with tdreduce.Client(target, timeout=60) as client:
        yield client.sum


@contextlib.contextmanager
def balancer(target, wire):
    """It follows health as a load balancer does, and never sends a call twice."""
    config = {
        "loadBalancingConfig": [{"round_robin": {}}],
        "healthCheckConfig": {"serviceName": ""},
    }
    options = [
        ("grpc.service_config", json.dumps(config)),
        ("grpc.enable_retries", 0),
        ("grpc.enable_http_proxy", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 100),
    ]
    with grpc.insecure_channel(target, options) as channel:
        reduce = channel.unary_unary(wire.REDUCE)
        yield lambda array: wire.sum_in(reduce(wire.sum_request(array.tobytes()), timeout=60))


@contextlib.contextmanager
def load(total):
    """Keeps calling `total`, and fails unless every call gave the right sum."""
    over = threading.Event()

    def keep_calling(seed):
        random = np.random.default_rng(seed)
        while not over.wait(0.002):
            array = random.integers(0, 256, random.choice([100, 2 << 20]), dtype=np.uint8)
            assert total(array) == array.sum()

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(keep_calling, seed) for seed in range(CALLERS)]
        try:
            yield
        finally:
            over.set()
            for caller in callers:
                caller.result()


@pytest.mark.parametrize(("client_of", "delay"), [(sdk, "0s"), (balancer, "1s")])
def test_a_rolling_restart_loses_no_call(
    client_of, delay, start_server, connect, scrape, wait_until
):
    flags = ["--metrics_listen=127.0.0.1:0", f"--shutdown_delay={delay}"]
    replicas = [start_server(*flags) for _ in range(2)]
    target = "ipv4:" + ",".join(replica.address for replica in replicas)

    def wait_for_traffic(replica):
        wait_until(lambda: scrape(replica)[ANSWERED] >= 20)

    with client_of(target, connect(replicas[0].address)) as total, load(total):
        for replica in replicas:
            wait_for_traffic(replica)
        for old in replicas:
            old.stop()
            wait_for_traffic(start_server(*flags, f"--listen={old.address}"))
