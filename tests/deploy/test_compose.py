"""The Compose files, as Compose reads them. test_monitoring.py runs their Prometheus settings."""

import os
import re
from pathlib import Path


def test_it_builds_the_dockerfile_and_publishes_only_on_loopback(compose):
    services = compose()["services"]
    build = services["tdreduce"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    hosts = {port["host_ip"] for service in services.values() for port in service["ports"]}
    assert hosts == {"127.0.0.1"}


def test_the_overlay_adds_a_gpu_and_nothing_else(compose):
    overlaid = compose("compose.gpu.yaml")
    resources = overlaid["services"]["tdreduce"].pop("deploy")["resources"]
    assert [device["capabilities"] for device in resources["reservations"]["devices"]] == [["gpu"]]
    assert overlaid == compose()


def test_the_data_overlay_mounts_the_root_read_only(compose, monkeypatch, tmp_path):
    monkeypatch.setenv("TDREDUCE_DATA", str(tmp_path))
    service = compose("compose.data.yaml")["services"]["tdreduce"]
    (data,) = (each for each in service["volumes"] if each["type"] == "bind")
    assert (data["source"], data["read_only"]) == (str(tmp_path), True)
    assert service["command"] == [f"--data_root={data['target']}"]
    assert not compose()["services"]["tdreduce"].get("command")


def test_the_grace_period_outlasts_the_default_shutdown(compose, root):
    manual = (root / "docs/operations.md").read_text()
    delay, timeout = re.findall(r"^\| `--shutdown_\w+` \| `(\d+)s`", manual, re.MULTILINE)
    grace = compose()["services"]["tdreduce"]["stop_grace_period"]
    assert int(grace.removesuffix("s")) > int(delay) + int(timeout)


def test_the_health_check_tells_a_server_from_none(compose, run, server, dead_address, build_dir):
    _, program, *arguments = compose()["services"]["tdreduce"]["healthcheck"]["test"]
    for address, fails in [(server.address, False), (dead_address, True)]:
        environment = os.environ | {"TDREDUCE_SERVER": address}
        run(build_dir / "bin" / program, *arguments, env=environment, fails=fails)
