"""A private Prometheus, and its query API."""

import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from twinseal.config import Endpoint
from twinseal_loadtest.testbed.web import fetch_json
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import DEBIAN_ROOT, Daemon, find_program

# Scrapes take CPU time from the system under test, so keep them infrequent.
_SCRAPE_SECONDS = 2
_SCRAPE_TIMEOUT_SECONDS = 40
_POLL_SECONDS = 0.1

Series = tuple[dict[str, str], float]


def find_prometheus() -> Path:
    if program := find_program("prometheus"):
        return program
    raise SandboxError("Prometheus is missing; install it, or run `make tools` in the checkout")


def create_prometheus_daemon(
    directory: Path, endpoint: Endpoint, jobs: Mapping[str, Sequence[Endpoint]]
) -> Daemon:
    program, interval = find_prometheus(), f"{_SCRAPE_SECONDS}s"
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": "15s"},
        "rule_files": [str(files("twinseal_deploy") / "monitoring" / "alerts.yml")],
        "scrape_configs": [
            {"job_name": f"twinseal-{job}", "static_configs": [{"targets": [*map(str, targets)]}]}
            for job, targets in jobs.items()
        ],
    }
    directory.mkdir(exist_ok=True)
    (directory / "prometheus.yml").write_text(json.dumps(config, indent=1))  # JSON is YAML
    options: dict[str, object] = {
        "config.file": directory / "prometheus.yml",
        "storage.tsdb.path": directory / "data",
        "web.listen-address": endpoint,
    }
    if program.is_relative_to(DEBIAN_ROOT):
        options["web.local-assets"] = DEBIAN_ROOT / "usr/share/prometheus/web"
    command = [str(program), *(f"--{name}={value}" for name, value in options.items())]
    return Daemon(command, endpoint, directory / "prometheus.log")


class Prometheus:
    """Timestamps are on Prometheus's clock, which may differ from the local one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def query(self, expression: str) -> list[Series]:
        return [
            (each["metric"], float(each["value"][1])) for each in self._execute_query(expression)
        ]

    def wait_for_scrape(self) -> tuple[float, list[str]]:
        """Wait for a new scrape of all targets. Return the time and the targets that are down."""
        since = wait_until(
            self._query_time,
            f"Prometheus at {self.endpoint} to answer",
            _SCRAPE_TIMEOUT_SECONDS,
            interval=_POLL_SECONDS,
            retry_on=(SandboxError,),
        )  # it listens before it is ready

        def get_fresh_series() -> list[Series]:
            targets = fetch_json("Prometheus", self.endpoint, "/api/v1/targets")["data"]
            fresh = self.query(f"up and timestamp(up) > {since}")
            return fresh if len(fresh) == len(targets["activeTargets"]) else []

        description = f"Prometheus at {self.endpoint} to scrape all targets"
        series = wait_until(
            get_fresh_series, description, _SCRAPE_TIMEOUT_SECONDS, interval=_POLL_SECONDS
        )
        down = (labels for labels, is_up in series if not is_up)
        return self._query_time(), [f"{each['job']} at {each['instance']}" for each in down]

    def _query_time(self) -> float:
        return float(self._execute_query("time()")[1])

    def _execute_query(self, expression: str) -> Any:
        reply = fetch_json("Prometheus", self.endpoint, "/api/v1/query", query=expression)
        if reply["status"] != "success":
            raise SandboxError(f"Prometheus refused a query: {reply['error']}")
        return reply["data"]["result"]


def build_last_value_query(metric: str, start: float, end: float) -> str:
    """An instant query would omit the series of a target that is down at `end`."""
    return f"last_over_time({metric}[{math.ceil(end - start)}s] @ {end})"


def build_delta_query(metric: str, start: float, end: float) -> str:
    """PromQL for the exact delta of `metric` (`increase` extrapolates), omitting reset series."""
    after = build_last_value_query(metric, start, end)
    return f"(({after} - ({metric} @ {start} or {after} * 0)) >= 0)"
