"""The files in deploy/, tested without a container engine.

Each file is rendered by its own tool, and its containers run as local processes. Only paths, host names and
ports are substituted.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.contracts.config import Config
from sealrun.hosts.embedded.binary import ensure_temporal_binary
from sealrun.hosts.embedded.server import reserve_ports
from sealrun.hosts.temporal.encryption import generate_key
from support.cli_harness import SEALRUN_EXECUTABLE, wait_until
from support.cluster import Cluster, build_agent_node, http_get, require_tool
from support.s3 import S3Server

ROOT = Path(__file__).parents[2]
DEPLOY, CHART = ROOT / "deploy", ROOT / "deploy/helm/sealrun"
TOKEN = "0123456789abcdef" * 4


def run_checked(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_dockerfile_instruction(name):
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[-1]


class Container:
    """A process that simulates a container: its paths map to a directory, its ports to loopback ports."""

    def __init__(self, cluster, name, files, substitutions=None):
        self.cluster, self.name, self.root = cluster, name, cluster.directory / name
        self.ports = dict(zip((8377, 8378, 8379), reserve_ports(0, 0, 0), strict=True))
        self.substitutions = {"0.0.0.0": "127.0.0.1", **(substitutions or {})}
        self.substitutions |= {
            f":{container_port}": f":{host_port}" for container_port, host_port in self.ports.items()
        }
        self.substitutions |= {
            prefix: f"{self.root}{prefix}" for prefix in ("/run/", "/etc/sealrun", "/var/lib/")
        }
        for path, content in files.items():
            Path(self.substitute(path)).parent.mkdir(parents=True, exist_ok=True)
            Path(self.substitute(path)).write_text(content)
        write_scripted_cli(cluster.get_bin_directory(name) / "claude", [{"write": {"a.txt": "fixed\n"}}])

    def substitute(self, text):
        return re.sub(
            "|".join(map(re.escape, self.substitutions)), lambda match: self.substitutions[match[0]], text
        )

    def start_image(self, args, env):
        *_, program = json.loads(get_dockerfile_instruction("ENTRYPOINT"))
        assert program == "sealrun"
        image_env = dict(assignment.split("=") for assignment in get_dockerfile_instruction("ENV").split())
        self.start(args, image_env | env)

    def start(self, args, env):
        base_env = {
            "PATH": f"{self.cluster.get_bin_directory(self.name)}:{self.cluster.tools_directory}",
            "HOME": str(self.root / "home"),
        }
        base_env["SEALRUN_LISTEN_PORT"] = str(self.ports[8377])
        env = base_env | {name: self.substitute(value) for name, value in env.items()}
        self.process = self.cluster.spawn([SEALRUN_EXECUTABLE, *map(self.substitute, args)], self.name, env)

    def wait_for_http_ok(self, port, path):
        wait_until(lambda: http_get(self.ports[port], path)[0] == 200 or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.cluster.read_log(self.name)


def assert_run_completes(cluster, project, *workers):
    graph = project.write_graph(
        project.build_apply_nodes() | {"edit": build_agent_node(project, access="write")}
    )
    run = cluster.harness.run_json("run", graph, cwd=project.path, expect=3)
    cluster.harness.run_cli("approve", run["run"], run["waiting"][0]["digest"])
    assert project.read("a.txt") == "fixed\n"
    assert any("sealrun_attempts_total" in http_get(worker.ports[8379], "/metrics")[1] for worker in workers)
    for worker in workers:
        worker.process.terminate()
    assert [worker.process.wait(60) for worker in workers] == [0] * len(workers)


def test_image_has_init_process_non_root_user_and_tested_engine_versions():
    assert json.loads(get_dockerfile_instruction("ENTRYPOINT"))[0] == "tini"
    assert (get_dockerfile_instruction("USER"), get_dockerfile_instruction("ARG")) == ("$UID", "UID=1000")
    [engines] = re.findall(r'ARG ENGINES="(.*)"', (DEPLOY / "Dockerfile").read_text())
    for package, _, version in (engine.rpartition("@") for engine in engines.split()):
        assert f'"{package}": "{version}"' in (ROOT / ".ci/install-engines").read_text()


@pytest.mark.slow
def test_compose_deployment_completes_run(tmp_path_factory, project):
    compose, weed = require_tool("docker-compose"), require_tool("weed")
    directory = tmp_path_factory.mktemp("compose")
    shutil.copy(DEPLOY / "compose.yaml", directory)
    render_command = [compose, "--project-directory", directory, "config", "--format", "json"]
    minimal_env = {"HOME": str(directory)}
    result = subprocess.run(render_command, capture_output=True, text=True, env=minimal_env)
    assert "deploy/.env" in result.stderr
    (directory / ".env").write_text(
        f"WORKSPACE={project.path}\nS3_SECRET=s3-secret\nPOSTGRES_PASSWORD=pg-secret\n"
    )
    model = json.loads(run_checked(*render_command, env=minimal_env))
    services = model["services"]
    host_addresses = {port["host_ip"] for entry in services.values() for port in entry.get("ports", ())}
    assert host_addresses == {"127.0.0.1"}
    assert not any(
        services[name]["networks"].keys() & services["worker"]["networks"] for name in ("ui", "postgres")
    )
    drain = Config.model_validate(yaml.safe_load(model["configs"]["worker"]["content"])).drain
    assert services["worker"]["stop_grace_period"] == f"{drain / 60 + 1:g}m0s"

    port_options = [
        f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(port_options, reserve_ports(*[0] * len(port_options)), strict=True))
    with Cluster(directory, untuned=True, encrypted=True) as cluster:
        substitutions = {
            "temporal:7233": f"127.0.0.1:{cluster.port}",
            "s3:8333": f"127.0.0.1:{ports['s3.port']}",
        }
        s3 = Container(cluster, "s3", {}, {"/data": str(directory / "s3")})
        command = [
            weed,
            *map(s3.substitute, services["s3"]["command"]),
            *(f"-{k}={v}" for k, v in ports.items()),
        ]
        cluster.spawn(command, "s3", services["s3"]["environment"] | minimal_env)
        secrets = {"payload-key": (directory / "key").read_text(), "review-token": TOKEN}
        containers = {}
        for name in ("owner", "worker", "review"):
            service = services[name]
            files = {entry["target"]: secrets[entry["source"]] for entry in service["secrets"]}
            files |= {
                c["target"]: model["configs"][c["source"]]["content"] for c in service.get("configs", ())
            }
            containers[name] = Container(cluster, name, files, substitutions)
        script = services["namespace"]["command"][0].replace("-n default", "-n fresh")
        path = f"{ensure_temporal_binary().parent}{os.pathsep}{os.environ['PATH']}"
        run_checked("sh", "-euc", script, env=cluster.harness.env | {"PATH": path}, timeout=90)

        for name, container in containers.items():
            container.start_image(services[name]["command"], services[name]["environment"])
        for name, container in containers.items():
            port, path = re.search(r":(\d+)(/\w+)", services[name]["healthcheck"]["test"][-1]).groups()
            container.wait_for_http_ok(int(port), path)
        assert http_get(ports["s3.port"], "/sealrun")[0] == 403
        store = {
            k: v for k, v in services["review"]["environment"].items() if k.startswith(("AWS", "SEALRUN_ST"))
        }
        cluster.harness.env |= {name: containers["review"].substitute(value) for name, value in store.items()}
        assert_run_completes(cluster, project, containers["owner"], containers["worker"])


def render_chart(helm, directory, values):
    (directory / "values.json").write_text(json.dumps(values))
    options = ["--values", directory / "values.json"]
    run_checked(helm, "lint", "--strict", CHART, *options)
    documents = filter(None, yaml.safe_load_all(run_checked(helm, "template", "demo", CHART, *options)))
    return {(entry["kind"], entry["metadata"]["name"]): entry for entry in documents}


@pytest.mark.slow
def test_helm_deployment_completes_run(tmp_path_factory, project):
    helm, directory = require_tool("helm"), tmp_path_factory.mktemp("helm")
    require_tool("weed")
    with (
        S3Server(directory / "s3") as s3,
        Cluster(directory, untuned=True, encrypted=True, settings=s3.env) as cluster,
    ):
        values = {
            "image": "sealrun",
            "temporal": {"address": f"127.0.0.1:{cluster.port}"},
            "store": s3.env["SEALRUN_STORE"],
            "secrets": {"services": "credentials"},
            "drainSeconds": 120,
            "workspaces": [{"name": "app", "path": str(project.path), "claim": "app"}],
        }
        objects = render_chart(helm, directory, values)
        config = objects["ConfigMap", "demo-config"]["data"]["config.yaml"]
        secrets = {"payload-key": (directory / "key").read_text(), "review-token": TOKEN}
        credentials = {name: value for name, value in s3.env.items() if name.startswith("AWS_")}
        container_specs = {}
        for key in [
            ("StatefulSet", "demo-owner-app"),
            ("Deployment", "demo-worker"),
            ("Deployment", "demo-review"),
        ]:
            pod = objects[key]["spec"]["template"]["spec"]
            [spec], volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
            mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
            claims = [
                claim["metadata"]["name"] for claim in objects[key]["spec"].get("volumeClaimTemplates", ())
            ]
            assert sorted(mounts) == sorted([*volumes, *claims])
            items = volumes["secrets"]["projected"]["sources"][0]["secret"]["items"]
            files = {f"{mounts['secrets']}/{item['path']}": secrets[item["key"]] for item in items}
            if spec["name"] == "worker":
                assert pod["terminationGracePeriodSeconds"] == yaml.safe_load(config)["drain"] + 60
                assert len(files) == 1
                files[f"{mounts['config']}/config.yaml"] = config
            assert spec["envFrom"] == [{"secretRef": {"name": "credentials"}}]
            container = Container(cluster, key[1], files)
            container.start_image(
                spec["args"], credentials | {entry["name"]: entry["value"] for entry in spec["env"]}
            )
            container_specs[container] = spec
        for container, spec in container_specs.items():
            ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
            for probe in (spec["livenessProbe"]["httpGet"], spec["readinessProbe"]["httpGet"]):
                container.wait_for_http_ok(ports[probe["port"]], probe["path"])
        assert_run_completes(cluster, project, *list(container_specs)[:2])


@pytest.mark.slow
def test_helm_chart_mounts_tls_secrets_and_rejects_missing_values(tmp_path):
    helm = require_tool("helm")
    temporal = {"address": "temporal:7233", "clientCertificateSecret": "client", "caSecret": "authority"}
    objects = render_chart(helm, tmp_path, {"image": "sealrun", "temporal": temporal, "store": "s3://b/p"})
    pod = objects["Deployment", "demo-worker"]["spec"]["template"]["spec"]
    [sources] = [volume["projected"]["sources"] for volume in pod["volumes"] if "projected" in volume]
    mounted = {
        f"/run/secrets/sealrun/{item['path']}" for entry in sources for item in entry["secret"]["items"]
    }
    referenced = {
        entry["value"] for entry in pod["containers"][0]["env"] if entry["value"].startswith("/run/")
    }
    assert (referenced, len(referenced)) == (mounted, 4)
    result = subprocess.run([helm, "template", CHART], capture_output=True, text=True)
    assert all(name in result.stderr for name in ("image", "address", "store"))


@pytest.mark.slow
def test_systemd_deployment_completes_run(tmp_path_factory, project):
    analyze, directory = require_tool("systemd-analyze"), tmp_path_factory.mktemp("systemd")
    unit = (DEPLOY / "sealrun-worker.service").read_text()
    (directory / "sealrun-worker.service").write_text(
        unit.replace("/opt/sealrun/bin/sealrun", SEALRUN_EXECUTABLE)
    )
    result = subprocess.run(
        [analyze, "verify", directory / "sealrun-worker.service"], capture_output=True, text=True
    )
    assert (result.returncode, "sealrun-worker" in result.stderr) == (0, False), result.stderr

    def get_unit_settings(name):
        values = re.findall(rf"^{name}=(.*)", unit, re.M)
        return [value.replace("%S", "/var/lib").replace("%d", "/run/credentials") for value in values]

    assert int(*get_unit_settings("TimeoutStopSec")) > Config().drain
    with Cluster(directory, untuned=True) as cluster:
        credential = f"/run/credentials/{get_unit_settings('LoadCredential')[0].partition(':')[0]}"
        service = Container(cluster, "service", {credential: generate_key().decode()})
        cluster.harness.env["SEALRUN_KEY_FILE"] = service.substitute(credential)
        env_file_values = cluster.settings | {"SEALRUN_WORKSPACES": os.fspath(project.path)}
        env = dict(entry.split("=") for entry in get_unit_settings("Environment")) | env_file_values
        service.start(shlex.split(*get_unit_settings("ExecStart"))[1:], env)
        service.wait_for_http_ok(8378, "/readyz")
        assert_run_completes(cluster, project, service)
