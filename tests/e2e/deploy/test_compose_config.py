"""Validates docker-compose.yml with Compose."""

import os
import re

from support.compose import DOCKERFILE, load_compose_config
from support.machine import CHECKOUT


def test_every_container_is_confined_and_only_mail_and_https_are_published():
    services = load_compose_config("admin", "cluster", "testbed")["services"]
    for name, service in services.items():
        assert service["user"].partition(":")[0] in ("10001", "postgres"), name
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"]), name
        assert "healthcheck" in service or "restart" not in service, name
        assert all(each["type"] == "volume" or each["read_only"] for each in service["volumes"])
        assert all(os.path.exists(e["source"]) for e in service["volumes"] if e["type"] == "bind")
        secrets = [key for key in service.get("environment", {}) if "PASSWORD" in key]
        assert all(key.endswith("FILE") for key in secrets), name
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["published"]: port.get("host_ip") for port in ports} == {
        **dict.fromkeys(["25", "587", "993", "8443"]),
        "3000": "127.0.0.1",
        "8444": "127.0.0.1",
    }


def test_compose_images_are_configurable_and_env_example_has_only_real_variables():
    names = re.findall(r"(?m)^(?:# )?(\w+)=", (CHECKOUT / ".env.example").read_text())
    compose = (CHECKOUT / "docker-compose.yml").read_text()
    assert {name for name in names if f"${{{name}" not in compose} == {
        "COMPOSE_FILE",
        "COMPOSE_PROFILES",
    }
    overrides = {name: "own" for name in names if name.endswith("IMAGE")}
    services = load_compose_config("cluster", "testbed", **overrides, TWINSEAL_ADDON="ready")[
        "services"
    ]
    builds = {each["image"]: each["build"] for each in services.values() if "build" in each}
    assert {each["image"] for each in services.values()} == {"own", *builds}
    stages = {name: base for base, name in re.findall(r"(?m)^FROM (\S+) AS (\S+)", DOCKERFILE)}
    assert set(stages.values()) - stages.keys() == {"${DEBIAN_IMAGE}", "${NODE_IMAGE}"}
    for build in builds.values():
        assert build["args"] == {"DEBIAN_IMAGE": "own", "NODE_IMAGE": "own", "ADDON": "ready"}
        assert build["target"] in stages


def test_a_site_without_a_registry_needs_only_its_own_base_image():
    (compose_file,) = re.findall(r"COMPOSE_FILE=(.*)", (CHECKOUT / ".env.example").read_text())
    services = load_compose_config(COMPOSE_FILE=compose_file, DEBIAN_IMAGE="own")["services"]
    assert services.keys() == load_compose_config()["services"].keys() - {"grafana"}
    assert {each["pull_policy"] for each in services.values()} == {"never"}
    assert services["setup"]["build"]["args"]["NODE_IMAGE"] == "own"
