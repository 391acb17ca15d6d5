"""The alerts and the dashboard, against a real Prometheus that scrapes a real server."""

import json
import re
import shutil
import urllib.parse
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
DEPLOY = HERE.parents[1] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
TARGETS = {
    f"{panel['title']} {target['refId']}": target
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
VARIABLES = {"$job": "tdreduce", "$instance": ".*", "$__rate_interval": "5m"}
SELECTOR = re.compile(r"(\w+)\{(.*?)\}")


@pytest.fixture(scope="module")
def serving(daemon, server_binary):
    flags = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0", "--device=cpu"]
    return daemon(server_binary, *flags).announcement()


@pytest.fixture(scope="module")
def api(serving, daemon, compose, fetch, free_port, run, server_binary, tmp_path_factory):
    """`api(path, **parameters)` asks a Prometheus, set up as in Compose, that has seen one call."""
    folder = tmp_path_factory.mktemp("prometheus")
    for volume in compose()["services"]["prometheus"]["volumes"]:
        if volume["type"] == "bind":
            shutil.copy(volume["source"], folder / Path(volume["target"]).name)
    config = folder / "prometheus.yml"
    text = config.read_text().replace("tdreduce:9090", f"127.0.0.1:{serving['metrics_port']}")
    assert re.findall(r"targets: \[(.*):", text) == ["127.0.0.1"]
    config.write_text(text.replace("15s", "500ms"))
    address = f"127.0.0.1:{free_port()}"
    prometheus = daemon(
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    )

    def api(path, **parameters):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def wait_for(query):
        prometheus.wait_until(lambda: api("query", query=query)["result"])

    wait_for("up == 1")
    run(server_binary.with_name("tdreduce"), "sum", f"--server={serving['address']}", input="[1]")
    wait_for('rate(grpc_server_handled_total{grpc_code="OK"}[5m]) > 0')
    wait_for("rate(tdreduce_reductions_total[5m]) > 0")
    return api


@pytest.fixture(scope="module")
def rules(api):
    return [rule for group in api("rules")["groups"] for rule in group["rules"]]


def unknown_names(api, query, template=""):
    """The series, labels and label values that a query and its text name, and Prometheus lacks."""
    unknown, labels = [], set()
    for name, matchers in SELECTOR.findall(query):
        series = api("series", **{"match[]": f"{name}{{{matchers}}}"})
        if not series:
            unknown.append(name)
        labels.update(*series)
        for label, choices in re.findall(r'(\w+)=~"([\w|]+)"', matchers):
            unknown += set(choices.split("|")) - {each.get(label) for each in series}
    # Series without a selector would escape the above, and would mix with those of other jobs.
    unknown += re.findall(r"\w+_(?:total|bytes|bucket|sum|count)\b", SELECTOR.sub("", query))
    used = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) ?\((.*?)\)", query)))
    used += re.findall(r"(?:\$labels\.|\{\{)(\w+)", template)
    return unknown + sorted(set(used) - labels)


def expand(query):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)


def test_promtool_accepts_the_metrics(serving, fetch, run):
    page = fetch(f"http://127.0.0.1:{serving['metrics_port']}/metrics")
    assert "tdreduce_build_info" in page
    run("promtool", "check", "metrics", input=page)


def test_each_alert_fires_and_stays_quiet_in_its_unit_test(rules, run):
    run("promtool", "test", "rules", HERE / "alerts_test.yml")
    cases = (HERE / "alerts_test.yml").read_text()
    names = {rule["name"] for rule in rules}
    assert set(re.findall(r"- alertname: (\w+)", cases)) == names
    assert set(re.findall(r"\{alertname: (\w+).*exp_alerts: \[\]", cases)) == names


def test_alerts_name_what_exists_and_spare_a_healthy_server(api, rules):
    assert rules
    for rule in rules:
        assert unknown_names(api, rule["query"], rule["annotations"]["summary"]) == [], rule["name"]
        assert api("query", query=rule["query"])["result"] == [], rule["name"]


@pytest.mark.parametrize("name", TARGETS)
def test_panels_name_what_exists_and_have_data(api, name):
    query = expand(TARGETS[name]["expr"])
    assert unknown_names(api, query, TARGETS[name]["legendFormat"]) == []
    assert api("query", query=query)["result"]


def test_the_dashboards_variables_have_choices(api):
    queries = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    assert queries
    for query in queries:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", expand(query)).groups()
        assert api(f"label/{label}/values", **{"match[]": selector})


@pytest.mark.parametrize(
    ("query", "template", "wrong"),
    [
        ('tdreduce_queue{job="tdreduce"}', "", "tdreduce_queue"),
        ('tdreduce_memory_bytes{use="pool"}', "", "tdreduce_memory_bytes"),
        ('grpc_server_handled_total{grpc_code=~"OK|INTERNAL"}', "", "INTERNAL"),
        ('sum by (job, pod) (up{job="tdreduce"})', "", "pod"),
        ('up{job="tdreduce"}', "{{node}}", "node"),
        ("rate(calls_total[5m])", "", "calls_total"),
    ],
)
def test_a_wrong_name_would_be_noticed(api, query, template, wrong):
    assert unknown_names(api, query, template) == [wrong]
