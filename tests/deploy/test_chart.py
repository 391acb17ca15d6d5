"""The Helm chart, installed into a real kube-apiserver. With no nodes, no pod is scheduled."""

import json
import re
import secrets
import subprocess
from pathlib import Path

import grpc
import pytest

HERE = Path(__file__).resolve().parent
CHART = HERE.parents[1] / "deploy/helm/tdreduce"
IMAGE = "--set=image.repository=example/tdreduce"
KINDS = "deployment,service,hpa,pdb,networkpolicy,servicemonitor,prometheusrule"
OWN_CPU_METRIC = (
    "autoscaling.enabled=true,autoscaling.metrics[0].type=Resource,"
    "autoscaling.metrics[0].resource.name=cpu,autoscaling.metrics[0].resource.target.type"
)

RELEASES = {
    "cpu": {},
    "gpu": {"gpu": {"enabled": True}, "runtimeClassName": "nvidia"},
    "gpu-only": {"gpu": {"enabled": True, "cpuFallback": False}},
    "locked": {
        "tls": {"secretName": "server", "clientCaSecretName": "clients"},
        "token": {"secretName": "access", "key": "secret"},
        "resources": {"limits": {"memory": "1.5Gi"}},
        "shutdown": {"delaySeconds": 30, "timeoutSeconds": 600},
        "extraArgs": ["--max_message_mb=64", "--adaptive_window"],
        "networkPolicy": {"grpcFrom": []},
        "dataRoot": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}, "subPath": "a"},
    },
    "a-release-with-the-longest-name-that-helm-will-accept": {
        "image": {"tag": "1.0"},
        "autoscaling": {"enabled": True},
        "maxConnectionAgeSeconds": 1600,
        "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
        "prometheusRule": {"enabled": True, "labels": {"release": "monitoring"}},
        "service": {"type": "LoadBalancer", "port": 443, "annotations": {"a": "b"}},
        "podDisruptionBudget": {"maxUnavailable": "25%"},
        "strategy": {"type": "Recreate"},
        "imagePullSecrets": [{"name": "registry"}],
        "podLabels": {"team": "rl", "app.kubernetes.io/name": "cannot-break-the-selector"},
        "podAnnotations": {"note": "1"},
        "nodeSelector": {"pool": "compute"},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "zone",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {},
            }
        ],
        "priorityClassName": "serving",
        "dataRoot": {
            "volume": {"csi": {"driver": "store.example", "volumeAttributes": {"bucket": "models"}}}
        },
        "serviceAccountName": "reader",
        "env": [
            {"name": "GRPC_VERBOSITY", "value": "error"},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "podSecurityContext": {"fsGroup": 1000660000, "runAsUser": 1000660001},
    },
}
*_, FULL = RELEASES


@pytest.fixture(scope="module")
def kubectl(run, daemon, free_port, keys, tmp_path_factory):
    """Starts the cluster. Its default namespace enforces the restricted level."""
    folder = tmp_path_factory.mktemp("cluster")
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    etcd = (
        f"etcd --data-dir={folder}/etcd --listen-client-urls={store}"
        f" --advertise-client-urls={store} --listen-peer-urls={peers}"
        f" --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
    )
    apiserver = (
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}"
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC"
        f" --tls-cert-file={keys}/server.crt --tls-private-key-file={keys}/server.key"
        f" --token-auth-file={folder}/tokens --service-cluster-ip-range=10.96.0.0/24"
        f" --service-account-issuer=test --service-account-key-file={keys}/server.crt"
        f" --service-account-signing-key-file={keys}/server.key"
    )
    daemon(*etcd.split())
    api = daemon(*apiserver.split())

    def kubectl(command, **options):
        return run("kubectl", "--warnings-as-errors", *command.split(), **options)

    def answers(*command):
        return subprocess.run(["kubectl", "get", *command], capture_output=True).returncode == 0

    kubectl(
        f"config set-cluster test --server=https://127.0.0.1:{port}"
        f" --certificate-authority={keys}/server.crt"
    )
    kubectl(f"config set-credentials test --token={token}")
    kubectl("config set-context test --cluster=test --user=test")
    kubectl("config use-context test")
    api.wait_until(lambda: answers("--raw=/readyz") and answers("namespace/default"))

    kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted")
    kubectl("create serviceaccount default")
    kubectl("create serviceaccount reader")
    kubectl("create priorityclass serving")
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    kubectl("create -f -", input=json.dumps(runtime | {"metadata": {"name": "nvidia"}}))
    kubectl(f"create -f {HERE}/operator_crds.yaml")
    api.wait_until(lambda: answers(KINDS))
    return kubectl


@pytest.fixture(scope="module")
def releases(kubectl, run):
    """Installs RELEASES. `releases[name][kind]` is the object as the cluster stored it."""
    for name, values in RELEASES.items():
        run("helm", "install", name, CHART, IMAGE, "--values=-", input=json.dumps(values))
    found = {name: {} for name in RELEASES}
    for item in json.loads(kubectl(f"get {KINDS} --output=json"))["items"]:
        if name := item["metadata"]["labels"].get("app.kubernetes.io/instance"):
            found[name]["Headless" if item["spec"].get("clusterIP") == "None" else item["kind"]] = (
                item
            )
    return found


def template(release):
    return release["Deployment"]["spec"]["template"]


def container(release):
    (only,) = template(release)["spec"]["containers"]
    return only


def flags(release):
    return dict(argument[2:].partition("=")[::2] for argument in container(release)["args"])


def port_of(release, flag):
    return int(flags(release)[flag].removeprefix("[::]:"))


def selects(selector, item):
    return selector.items() <= item["metadata"]["labels"].items()


def create_pod(kubectl, spec, **options):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
    return kubectl("create --dry-run=server --output=json -f -", input=json.dumps(pod), **options)


@pytest.mark.parametrize("name", RELEASES)
def test_pods_are_admitted_at_the_restricted_level(releases, kubectl, name):
    pod = json.loads(create_pod(kubectl, template(releases[name])["spec"]))
    assert pod["status"]["qosClass"] == "Guaranteed"


def test_the_level_is_really_enforced(releases, kubectl):
    lax = template(releases["cpu"])["spec"] | {"securityContext": {}}
    assert 'violates PodSecurity "restricted' in create_pod(kubectl, lax, fails=True)


@pytest.mark.parametrize("name", RELEASES)
def test_selectors_and_ports_lead_to_this_release_alone(releases, name):
    release = releases[name]
    for selector in [
        release["Service"]["spec"]["selector"],
        release["Headless"]["spec"]["selector"],
        release["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
        release["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"],
    ]:
        assert [other for other in releases if selects(selector, template(releases[other]))] == [
            name
        ]

    named = {port["name"]: port["containerPort"] for port in container(release)["ports"]}
    served = [port_of(release, "listen"), port_of(release, "metrics_listen")]
    assert [named[port["targetPort"]] for port in release["Service"]["spec"]["ports"]] == served[:1]
    headless = release["Headless"]["spec"]["ports"]
    assert [named[port["targetPort"]] for port in headless] == served
    assert [port["port"] for port in headless] == served  # Nothing maps a headless Service's ports.
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
        assert container(release)[probe]["grpc"]["port"] == port_of(release, "health_listen")


@pytest.mark.parametrize("name", RELEASES)
def test_the_grace_period_outlasts_the_shutdown(releases, name):
    steps = [flags(releases[name])[flag] for flag in ["shutdown_delay", "shutdown_timeout"]]
    grace = template(releases[name])["spec"]["terminationGracePeriodSeconds"]
    assert grace > sum(int(step.removesuffix("s")) for step in steps)


def test_the_account_environment_and_security_context_reach_the_pod(releases):
    defaults = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    pod = template(releases[FULL])["spec"]
    assert pod["serviceAccountName"] == "reader"
    assert pod["securityContext"] == defaults | RELEASES[FULL]["podSecurityContext"]
    verbosity, name = container(releases[FULL])["env"]
    assert verbosity == RELEASES[FULL]["env"][0]
    assert name["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name"

    plain = template(releases["cpu"])["spec"]
    assert plain["securityContext"] == defaults
    assert "serviceAccountName" not in plain
    assert "env" not in container(releases["cpu"])


def test_profiles(releases):
    for name, device, gpus in [
        ("cpu", "cpu", None),
        ("gpu", "auto", "1"),
        ("gpu-only", "cuda", "1"),
    ]:
        assert flags(releases[name])["device"] == device
        assert container(releases[name])["resources"]["limits"].get("nvidia.com/gpu") == gpus
        tolerated = [
            each["key"] for each in template(releases[name])["spec"].get("tolerations", [])
        ]
        assert tolerated == (["nvidia.com/gpu"] if gpus else [])


def test_pod_settings_pass_through(releases):
    spec = template(releases[FULL])["spec"]
    passed = {"imagePullSecrets", "nodeSelector", "tolerations", "affinity", "priorityClassName"}
    for field in [*passed, "topologySpreadConstraints"]:
        assert spec[field] == RELEASES[FULL][field]
    assert container(releases[FULL])["image"] == "example/tdreduce:1.0"


def test_the_data_root_is_off_by_default_and_otherwise_read_only(releases):
    assert "data_root" not in flags(releases["cpu"])
    assert "volumes" not in template(releases["cpu"])["spec"]
    for name in ["locked", FULL]:
        given = RELEASES[name]["dataRoot"]
        mounts = {each["mountPath"]: each for each in container(releases[name])["volumeMounts"]}
        mount = mounts[flags(releases[name])["data_root"]]
        assert (mount["readOnly"], mount.get("subPath")) == (True, given.get("subPath"))
        assert (
            given["volume"] | {"name": mount["name"]} in template(releases[name])["spec"]["volumes"]
        )
        assert "readOnly" not in mounts["/tmp"]


def test_an_empty_list_of_peers_admits_nobody(releases):
    def open_ports(name):
        rules = releases[name]["NetworkPolicy"]["spec"]["ingress"]
        assert all(rule["from"] for rule in rules)
        return [port["port"] for rule in rules for port in rule["ports"]]

    assert open_ports("cpu") == [50051, 9090]
    assert open_ports("locked") == [9090]


def test_an_upgrade_keeps_the_autoscalers_choice(releases, kubectl, run):
    target = releases[FULL]["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    deployment = f"{target['kind']}/{target['name']}"
    kubectl(f"scale {deployment} --replicas=5")
    run("helm", "upgrade", FULL, CHART, "--reuse-values", "--set=image.tag=next")
    assert json.loads(kubectl(f"get {deployment} --output=json"))["spec"]["replicas"] == 5


def test_the_rules_watch_the_job_that_the_monitor_makes(releases, run, tmp_path):
    release = releases[FULL]
    monitor = release["ServiceMonitor"]["spec"]
    (endpoint,) = monitor["endpoints"]
    assert selects(monitor["selector"]["matchLabels"], release["Headless"])
    assert not selects(monitor["selector"]["matchLabels"], release["Service"])
    assert endpoint["port"] in [port["name"] for port in release["Headless"]["spec"]["ports"]]

    rules = json.dumps(release["PrometheusRule"]["spec"])
    assert set(re.findall(r'job=\\"(.*?)\\"', rules)) == {endpoint["relabelings"][0]["replacement"]}
    (tmp_path / "rules.yml").write_text(rules)
    run("promtool", "check", "rules", tmp_path / "rules.yml")


def as_on_a_node(release, keys, folder):
    """The container's arguments, with its volumes under `folder` and its ports on loopback."""
    stored = {
        "server": {"tls.crt": "server.crt", "tls.key": "server.key"},
        "clients": {"ca.crt": "client.crt"},
        "access": {"secret": "token"},
    }
    volumes = {
        each["name"]: each.get("secret") for each in template(release)["spec"].get("volumes", [])
    }
    for mount in container(release).get("volumeMounts", []):
        secret = volumes[mount["name"]]
        directory = Path(f"{folder}{mount['mountPath']}")
        directory.mkdir(parents=True)
        for item in secret["items"] if secret else []:
            (directory / item["path"]).symlink_to(keys / stored[secret["secretName"]][item["key"]])
    return [
        re.sub(r"=\[::\]:\d+$", "=127.0.0.1:0", argument).replace("=/", f"={folder}/")
        for argument in container(release)["args"]
    ]


@pytest.mark.parametrize(("name", "memory_mb"), [("cpu", 3072), ("gpu", 3072), ("locked", 1152)])
def test_the_arguments_start_a_server_that_passes_its_probes(
    releases, daemon, run, server_binary, keys, tmp_path, name, memory_mb
):
    serving = daemon(server_binary, *as_on_a_node(releases[name], keys, tmp_path)).announcement()
    assert serving["max_memory_mb"] == memory_mb
    # What the kubelet sends: a plaintext Check of the service "", without a token.
    with grpc.insecure_channel(f"127.0.0.1:{serving['health_port']}") as probe:
        assert probe.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\x08\x01"

    call = [server_binary.with_name("tdreduce"), "sum", "--json", "--retries=0"]
    call.append(f"--server={serving['address']}")
    if name == "locked":
        token = f"--token-file={keys}/token"
        identity = [f"--tls-cert={keys}/client.crt", f"--tls-key={keys}/client.key"]
        call.append(f"--tls-ca={keys}/server.crt")
        run(*call, token, input="[1]", fails=True)
        assert "token" in run(*call, *identity, input="[1]", fails=True)
        call += [token, *identity]
        (tmp_path / "data/x.json").write_text("[3, 4]")
        assert json.loads(run(*call, "--on-server", "x.json")) == 7
    assert json.loads(run(*call, input="[1, 2, 39]")) == 42


@pytest.mark.usefixtures("releases")  # They are listed before this test adds one.
def test_the_tutorial(
    kubectl, daemon, run, run_example, server_binary, root, tmp_path, monkeypatch
):
    page = (root / "docs/tutorial.md").read_text()
    run(*re.search(r"helm install .*", page.replace("\\\n", ""))[0].split(), cwd=root)
    release = {"Deployment": json.loads(kubectl("get deployment/tdreduce --output=json"))}
    address = daemon(server_binary, *as_on_a_node(release, None, tmp_path)).announcement()[
        "address"
    ]

    monkeypatch.chdir(tmp_path / "data")
    for language, text in re.findall(r"(?ms)^```(python|console)\n(.*?)^```$", page):
        if language == "python":
            run_example(text, address)
        for command, shown in re.findall(r"(?m)^\$ tdreduce (.*)\n([^$]*)", text):
            call = [server_binary.with_name("tdreduce"), *command.split(), "--local"]
            done = subprocess.run(call, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert done.stdout.strip() == shown.strip()


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=3", "replicas"),
        ("replicaCount=-1", "replicaCount"),
        ("image.repository=", "image.repository"),
        ("image.repository=example/tdreduce:1", "image/repository"),
        ("gpu.enabled=yes", "gpu/enabled"),
        ("gpu.count=2", "count"),
        (r"resources.limits.nvidia\.com/gpu=1", "gpu.enabled=true"),
        (r"resources.requests.nvidia\.com/gpu=1", "gpu.enabled=true"),
        (r"resources.limits.nvidia\.com/mig-1g\.10gb=1", "resourceName=nvidia.com/mig-1g.10gb"),
        (r"resources.limits.a\.b/card=1,gpu.resourceName=a.b/card", "gpu.enabled=true"),
        (r"resources.limits.nvidia\.com/gpu=2,gpu.enabled=true", "uses one GPU"),
        (r"resources.limits.nvidia\.com/mig-1g\.10gb=1,gpu.enabled=true", "uses one GPU"),
        ("gpu.enabled=true,gpu.resourceName=amd.com/gpu", "only NVIDIA"),
        ("gpu.cpuFallback=false", "without gpu.enabled"),
        ("autoscaling.enabled=true,resources.limits.cpu=null", "resources.requests.cpu"),
        ("autoscaling.enabled=true,resources.requests.cpu=0m", "resources.requests.cpu"),
        (f"{OWN_CPU_METRIC}=Utilization,resources.limits.cpu=null", "resources.requests.cpu"),
        ("tls.clientCaSecretName=clients", "tls/secretName"),
        ("token.secretName=Not A Name", "token/secretName"),
        ("resources.limits.memory=null", "memory"),
        ("resources.limits.memory=4gb", "limits/memory"),
        ("resources.limits.memory=500M", "at least 512Mi"),
        ("resources.limits.memory=1Gi,gpu.enabled=true", "at least 2048Mi"),
        ("shutdown.timeoutSeconds=20s", "shutdown/timeoutSeconds"),
        ("maxConnectionAgeSeconds=0", "maxConnectionAgeSeconds"),
        ("service.port=70000", "service/port"),
        ("networkPolicy.grpcFrom[0].namespace=a", "namespace"),
        ("autoscaling.enabled=true,autoscaling.minReplicas=9", "autoscaling.minReplicas"),
        ("dataRoot.subPath=models", "dataRoot.volume"),
        ("dataRoot.volume.claimName=models", "dataRoot/volume"),
        ("extraArgs={--data_root=/etc}", "--data_root"),
        ("extraArgs={threads=4}", "extraArgs/0"),
        ("extraArgs={--shutdown_timeout=1h}", "--shutdown_timeout"),
        ("extraArgs={--health_listen=}", "--health_listen"),
        ("extraArgs={--max_memory_mb=3073}", "at most 3072"),
    ],
)
def test_bad_values_are_refused_by_name(run, setting, named):
    assert named in run("helm", "template", CHART, IMAGE, f"--set={setting}", fails=True)


@pytest.mark.parametrize(
    ("setting", "rendered"),
    [
        (r"resources.limits.nvidia\.com/gpu=0", "--device=cpu"),
        (r"resources.limits.nvidia\.com/gpu=1,gpu.enabled=true", "--device=auto"),
        (r"resources.limits.nvidia\.com/gpumem=3000,gpu.enabled=true", "gpumem: 3000"),
        ("resources.limits.cpu=null", "replicas: 2"),
        ("autoscaling.enabled=true", "averageUtilization: 60"),
        (
            "autoscaling.enabled=true,resources.limits.cpu=null,resources.requests.cpu=500m",
            "averageUtilization: 60",
        ),
        (f"{OWN_CPU_METRIC}=AverageValue,resources.limits.cpu=null", "type: AverageValue"),
    ],
)
def test_values_that_fit_together_are_taken(run, setting, rendered):
    assert rendered in run("helm", "template", CHART, IMAGE, f"--set={setting}")


def test_the_chart_is_clean_and_has_the_servers_version(run, server_binary):
    run("helm", "lint", "--strict", CHART, IMAGE)
    version = run(server_binary, "--version").split()[-1]
    assert f'image: "example/tdreduce:{version}"' in run("helm", "template", CHART, IMAGE)
