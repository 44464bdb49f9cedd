"""TLS connections through nginx, which requires a client certificate on one port, an API key on another."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from sealrun.adapters.processes.sandbox_plan import can_deny_ports
from sealrun.hosts.embedded.server import reserve_ports
from support.cli_harness import wait_until
from support.cluster import Cluster, is_listening, require_tool

pytestmark = pytest.mark.slow

API_KEY = "dummy-api-key-for-tests"
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  ssl_certificate server.pem; ssl_certificate_key server.key;
  grpc_read_timeout 120s; client_max_body_size 0;
  server {{
    listen 127.0.0.1:{mutual_tls_port} ssl http2;
    ssl_client_certificate ca.pem; ssl_verify_client on;
    location / {{ grpc_pass 127.0.0.1:{temporal_port}; }}
  }}
  server {{
    listen 127.0.0.1:{api_key_port} ssl http2;
    location / {{
      if ($http_authorization != "Bearer {api_key}") {{ return 401; }}
      grpc_pass 127.0.0.1:{temporal_port};
    }}
  }}
}}
"""


def create_certificate(directory, name, *options):
    command = [
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
        *("-keyout", f"{name}.key", "-out", f"{name}.pem", *options),
    ]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def tls_proxy(tmp_path_factory):
    nginx, directory = require_tool("nginx"), tmp_path_factory.mktemp("tls")
    create_certificate(directory, "ca")
    leaf_options = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    create_certificate(directory, "server", *leaf_options, "-addext", "subjectAltName=DNS:temporal.test")
    create_certificate(directory, "client", *leaf_options)
    with Cluster(directory, untuned=True) as cluster:
        mutual_tls_port, api_key_port = reserve_ports(0, 0)
        nginx_config = NGINX_CONFIG_TEMPLATE.format(
            mutual_tls_port=mutual_tls_port,
            api_key_port=api_key_port,
            temporal_port=cluster.port,
            api_key=API_KEY,
        )
        (directory / "nginx.conf").write_text(nginx_config)
        cluster.spawn([nginx, "-e", "stderr", "-p", directory, "-c", "nginx.conf"], "nginx", os.environ)
        wait_until(lambda: is_listening(mutual_tls_port) and is_listening(api_key_port))
        ca_env = {
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(directory / "ca.pem"),
            "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
        }
        (directory / "temporal.toml").write_text(
            f'[profile.team]\naddress = "127.0.0.1:{mutual_tls_port}"\n'
            '[profile.team.tls]\nserver_name = "temporal.test"\n'
            f'server_ca_cert_path = "{directory}/ca.pem"\nclient_cert_path = "{directory}/client.pem"\n'
            f'client_key_path = "{directory}/client.key"\n'
        )
        del cluster.settings["TEMPORAL_ADDRESS"], cluster.harness.env["TEMPORAL_ADDRESS"]
        auth_envs = {
            "certificate": {
                **ca_env,
                "TEMPORAL_ADDRESS": f"127.0.0.1:{mutual_tls_port}",
                "TEMPORAL_TLS_CLIENT_CERT_PATH": str(directory / "client.pem"),
                "TEMPORAL_TLS_CLIENT_KEY_PATH": str(directory / "client.key"),
            },
            "key": {**ca_env, "TEMPORAL_ADDRESS": f"127.0.0.1:{api_key_port}", "TEMPORAL_API_KEY": API_KEY},
            "profile": {"TEMPORAL_CONFIG_FILE": str(directory / "temporal.toml"), "TEMPORAL_PROFILE": "team"},
        }
        yield SimpleNamespace(cluster=cluster, directory=directory, auth_envs=auth_envs, ca_env=ca_env)


@pytest.mark.parametrize("auth_method", ["certificate", "key", "profile"])
def test_run_completes_over_tls_and_attempts_cannot_read_credentials(tls_proxy, project, auth_method):
    cluster, env = tls_proxy.cluster, tls_proxy.auth_envs[auth_method]
    worker = cluster.start_worker(auth_method, "--workspace", project.path, env=env)
    secret_path = tls_proxy.directory / ("absent" if auth_method == "key" else "client.key")
    config_path = env.get("TEMPORAL_CONFIG_FILE", "")
    probe_script = f"env; cat /proc/{worker.pid}/environ {secret_path} {config_path}; true"
    graph = project.write_graph(project.build_apply_nodes(probe={"run": probe_script}))
    run = cluster.harness.run_json("run", graph, cwd=project.path, env=env, expect=3)
    report = cluster.harness.run_json("approve", run["run"], run["waiting"][0]["digest"], env=env, expect=0)
    worker.terminate()

    assert (project.read("a.txt"), worker.wait(60)) == ("fixed\n", 0)
    stdout = report["nodes"]["probe"]["result"]["stdout"]
    assert "PATH=" in stdout
    if can_deny_ports():
        assert not any(text in stdout for text in (API_KEY, "PRIVATE KEY", "profile.team", "TEMPORAL_"))


def test_invalid_credentials_are_rejected_with_cause(tls_proxy):
    cluster, api_key_env = tls_proxy.cluster, tls_proxy.auth_envs["key"]
    wrong_key_env = api_key_env | {"TEMPORAL_API_KEY": "wrong"}
    mutual_tls_address = tls_proxy.auth_envs["certificate"]["TEMPORAL_ADDRESS"]
    absent_path = tls_proxy.directory / "absent.pem"
    cases = {
        "refused": wrong_key_env,
        "client certificate": tls_proxy.ca_env | {"TEMPORAL_ADDRESS": mutual_tls_address},
        "UnknownIssuer": {name: value for name, value in api_key_env.items() if "CA_CERT" not in name},
        "elsewhere.test": api_key_env | {"TEMPORAL_TLS_SERVER_NAME": "elsewhere.test"},
        "absent.pem": api_key_env | {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(absent_path)},
    }
    stderr_by_cause = {
        cause: cluster.harness.run_cli("status", env=env, expect=2).stderr for cause, env in cases.items()
    }
    assert {cause: text for cause, text in stderr_by_cause.items() if cause not in text} == {}
    for name in ("refused", "UnknownIssuer"):
        assert cluster.launch_worker(name, env=cases[name]).wait(60) == 2
