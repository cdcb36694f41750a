"""docker-compose.yml, and its configs run without containers."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from sr_poll.config.settings import Settings
from sr_poll.config.values import duration
from sr_poll.service.supervisor import STOP_MARGIN
from tests.rig.processes import CHECKOUT, Daemon, free_port, program, wait_for_port, wait_until

CONFIGS = CHECKOUT / "config/compose"


@pytest.fixture(scope="module")
def services():
    return yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]


@pytest.mark.conda  # Debian 12 has only the first Compose, which cannot read the file
def test_compose_reads_the_file_as_we_do(services):
    argv = [program("docker-compose", conda=True), "config", "--format", "json"]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    def commands(services):
        return {name: (each.get("command"), each["healthcheck"]["test"]) for name, each in services.items()}

    assert commands(json.loads(done.stdout)["services"]) == commands(services)


def test_every_service_has_a_health_check_and_what_it_mounts_exists(services):
    assert set(services) == {"rabbitmq", "source", "poller", "subscriber"}
    for service in services.values():
        assert service["healthcheck"]["test"] and "ports" not in service
        mounted = [volume.partition(":")[0] for volume in service["volumes"]]
        assert all((CHECKOUT / path).exists() for path in mounted if "/" in path)


def test_programs_are_given_the_time_that_a_stop_may_take(services):
    for name in ("poller", "subscriber"):
        assert duration(services[name]["stop_grace_period"]) > Settings().timeout + STOP_MARGIN


def test_replicas_claim_different_state_directories_and_reuse_freed_ones(tmp_path):
    def replica(name):
        argv = [sys.executable, CONFIGS / "claim_state.py", tmp_path, "sleep", "100"]
        daemon = Daemon(argv, tmp_path / "log", env=os.environ | {"XDG_STATE_HOME": str(tmp_path / name)})
        wait_until((tmp_path / name).exists, explain=daemon.output)
        return daemon

    with replica("a") as first, replica("b"):
        first.kill()
        with replica("c"):
            assert [(tmp_path / name).readlink().name for name in "abc"] == ["1", "2", "1"]


@pytest.fixture
def source_port(tmp_path):
    """nginx, with the sample's own site."""
    port = free_port()
    site = (CONFIGS / "nginx.site").read_text()
    site = site.replace("listen 80", f"listen 127.0.0.1:{port}").replace("/srv/source", str(CONFIGS / "source"))
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} {site} }}"
    )
    with Daemon([program("nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"], tmp_path / "log") as nginx:
        wait_for_port(port, explain=nginx.output)
        yield port


def test_the_services_deliver_the_sample_and_are_healthy(services, rabbitmq, amqp, source_port, home, tmp_path):
    amqp.connect().delete_exchange(f"xs_{amqp.user}", force=True)  # as on a new broker, where nobody else is bound
    configs, downloads = home / ".config/sarra", tmp_path / "downloads"
    shutil.copytree(CONFIGS, configs, dirs_exist_ok=True)
    places = {
        "@rabbitmq/": f"@127.0.0.1:{rabbitmq.start().port}/",
        "//source/": f"//127.0.0.1:{source_port}/",
        "/downloads": str(downloads),
    }
    for config in configs.rglob("*.conf"):
        for there, here in places.items():
            config.write_text(config.read_text().replace(there, here))
    environment = os.environ | {"BROKER_PASSWORD": rabbitmq.password}

    def local(argv):
        return [program(argv[0]), *argv[1:]]

    def healthy(name):
        check = local(services[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, env=environment, capture_output=True).returncode == 0

    log, sample = tmp_path / "programs.log", "radar/sample.txt"
    assert not healthy("poller") and not healthy("subscriber")
    with (
        Daemon(local(services["subscriber"]["command"]), log, env=environment),
        Daemon(local(services["poller"]["command"]), log, env=environment),
    ):
        wait_until((downloads / sample).exists, 60, log.read_text)
        wait_until(lambda: healthy("poller") and healthy("subscriber"), 60, log.read_text)
    assert (downloads / sample).read_bytes() == (CONFIGS / "source" / sample).read_bytes()
