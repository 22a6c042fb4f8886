"""docker-compose.yml without Docker.

Each service runs its own command, as its own user, with its own environment, volumes and health
check, on a read-only root and a host of its own. The image is this machine's Debian packages and
Python, after the Dockerfile's prepare.sh. As under Docker, a name resolves only while its
container runs.
"""

import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

from support.internet import run_internet
from support.machine import CHECKOUT, PATH, Machine
from support.programs import require_program
from support.sandbox import wait_until
from twinseal_loadtest.testbed.network import create_network

DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()
CHART_PACKAGES = re.findall(
    r"(?m)^[\w-]+", (CHECKOUT / "deploy/docker/chart-packages.txt").read_text()
)
# What the image of PostgreSQL does with the same variables.
_POSTGRES = """\
export PATH=$(echo /usr/lib/postgresql/*/bin):$PATH PGDATA=/var/lib/postgresql/data
initdb -U $POSTGRES_USER --pwfile $POSTGRES_PASSWORD_FILE -N -E UTF8
echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
exec postgres -h '*' -k /tmp -F
"""


def load_compose_config(*profiles, **variables):
    command = [require_program("docker-compose"), "--env-file", "/dev/null"]
    command += [word for each in profiles for word in ("--profile", each)]
    command += ["config", "--format", "json"]
    result = subprocess.run(command, cwd=CHECKOUT, env=variables, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def get_dockerfile_instruction(name):
    return re.findall(rf"(?m)^{name} (.*)", DOCKERFILE)[-1]


class Container:
    def __init__(self, project, name):
        self.name, self.service = name, project.services[name]
        self.host, self._stack, self._project = project.hosts[name], project.stack, project
        service, self.machine = (
            self.service,
            Machine(project.directory / name, self.host, project.stack),
        )
        machine, self.daemon = self.machine, None
        self.target = project.targets.get(service["image"])
        shutil.copytree(CHECKOUT / "deploy/docker", machine.get_path("/usr/local/lib/twinseal"))
        machine.run_shell(
            "sh /usr/local/lib/twinseal/prepare.sh\n"
            "install -d -o twinseal /var/lib/postgresql/data\n"
            + "".join(
                f"echo {value} >/proc/sys/{key.replace('.', '/')}\n"
                for key, value in service.get("sysctls", {}).items()
            )
        )
        if self.target == "mail":
            machine.remove_python_packages(CHART_PACKAGES)
            machine.run_shell("rm -f /usr/bin/prometheus*")
        project.internet.configure_machine(machine, project.list_host_entries(name))
        self._mount_volume(project.directory / "volumes")
        user = (
            "10001:10001"
            if name == "postgres"
            else service.get("user", get_dockerfile_instruction("USER"))
        )
        uid, gid = user.split(":")
        variables = dict(each.split("=") for each in get_dockerfile_instruction("ENV").split())
        self.run_options = {
            "become": [f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"],
            "cwd": service.get("working_dir", get_dockerfile_instruction("WORKDIR")),
            "environment": variables | {"PATH": PATH} | service.get("environment", {}),
        }
        # Docker sets the soft and the hard limit alike. Without `ulimits`, assume the usual lowest.
        self._file_limit = service.get("ulimits", {}).get("nofile", 1024)
        self.entrypoint = service.get("entrypoint") or json.loads(
            get_dockerfile_instruction("ENTRYPOINT")
        )

    def _mount_volume(self, volumes):
        machine, root = self.machine, self.machine.root
        mounts = sorted(self.service["volumes"], key=lambda each: each["target"])
        for each in mounts:
            if not (volume := volumes / each["source"]).exists():  # initialised from the image
                subprocess.run(["cp", "-a", machine.get_path(each["target"]), volume], check=True)
        for each in mounts:
            mode = "ro" if each.get("read_only") else "rw"
            machine.mount_path(
                "--bind", "-o", mode, volumes / each["source"], f"{root}{each['target']}"
            )
        for mount_point, _, options in (each.partition(":") for each in self.service["tmpfs"]):
            if mount_point == "/tmp":  # the checkout may be under it, and must stay visible
                machine.mount_path("--rbind", root / "tmp", root / "tmp")
                machine.mount_path("-o", f"remount,bind,{options or 'noexec'}", root / "tmp")
        for name in ("usr", "var", "") if self.service["read_only"] else ():
            machine.mount_path("-o", "remount,bind,ro", root / name)

    def run_command(self, *arguments, entrypoint=None, **options):
        command = [
            *(entrypoint or self.entrypoint),
            *(arguments or self.service.get("command") or ()),
        ]
        return self.machine.run_command(command, **self.run_options, **options)

    def start(self):
        command = [*self.entrypoint, *(self.service.get("command") or ())]
        command = ["sh", "-ec", _POSTGRES] if self.name == "postgres" else command
        if self.name == "dovecot":
            command = ["prlimit", f"--nofile={self._file_limit}", *command]
        self.machine.cpu_count = self._project.cpu_count
        self.daemon = self.machine.create_daemon(self.name, command, **self.run_options)
        self._project.set_running(self.name, True)
        self.daemon.start(wait=False)
        if self.name == "postgres":  # its image's STOPSIGNAL
            self._stack.callback(self.daemon.stop, signal.SIGINT)

    def stop(self, signal_number=signal.SIGTERM):
        self.daemon.stop(signal_number)
        self._project.set_running(self.name, False)

    def wait_until_healthy(self):
        def is_healthy():
            assert self.daemon._process.poll() is None, self.daemon.log.read_text()
            test = self.service["healthcheck"]["test"][1:]
            return self.machine.run_command(test, expect=None, **self.run_options)[0] == 0

        wait_until(lambda: is_healthy() or time.sleep(0.2), 90)


class Project:
    def __init__(self, directory, stack, profiles, variables):
        services = load_compose_config("admin", *profiles, **variables)["services"]
        self.services = {name: each for name, each in services.items() if name != "grafana"}
        self.directory, self.stack, self._containers = directory, stack, {}
        self._running, self.cpu_count = set(), 1
        built = load_compose_config("testbed")["services"].values()
        self.targets = {each["image"]: each["build"]["target"] for each in built if "build" in each}
        (directory / "volumes").mkdir(parents=True, exist_ok=True)
        self.hosts = stack.enter_context(create_network([*self.services, "internet"], shaped=False))
        self.internet = stack.enter_context(run_internet(directory, self.hosts["internet"]))

    def __getitem__(self, name):
        if name not in self._containers:
            self._containers[name] = Container(self, name)
        return self._containers[name]

    def list_host_entries(self, client_name):
        return [
            (self.hosts[name].address, alias)
            for name, service in self.services.items()
            for net, attachment in service.get("networks", {}).items()
            if name in self._running and net in self.services[client_name].get("networks", {})
            for alias in (name, *(attachment or {}).get("aliases", ()))
        ]

    def set_running(self, name, is_running):
        self._running = self._running | {name} if is_running else self._running - {name}
        for client_name, container in self._containers.items():
            container.machine.write_hosts(self.list_host_entries(client_name))

    def run_admin(self, *arguments, **options):
        return self["admin"].run_command(*arguments, **options)

    def get_volume_path(self, name):
        return self.directory / "volumes" / name

    def switch_services(self, services, restarting):
        """Simulate `down`, then `up` with `services`; restart those in `restarting`."""
        self.services = services
        for name in restarting:
            self[name].stop()
        self.start_services(*restarting, *sorted(services.keys() - self._containers.keys()))

    def start_services(self, *names):
        started = {}

        def start(name):
            if name in self.services and name not in started:
                for other, dependency in self.services[name].get("depends_on", {}).items():
                    start(other)
                    if dependency["condition"] == "service_healthy" and other in self.services:
                        self[other].wait_until_healthy()
                started[name] = "healthcheck" in self.services[name]
                self[name].start() if started[name] else self[name].run_command()

        for name in names or sorted(self.services.keys() - {"admin"}):
            start(name)
        for name in filter(started.get, started):
            self[name].wait_until_healthy()


@contextmanager
def create_project(directory, *profiles, **variables):
    with ExitStack() as stack:
        yield Project(directory, stack, profiles, variables)
