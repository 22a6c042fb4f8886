"""An isolated Debian host: a private root file system with the unpacked packages."""

import os
import shlex
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from support.programs import skip_or_fail
from twinseal_loadtest.testbed.network import enter_namespace
from twinseal_sandbox.programs import DEBIAN_ROOT, Daemon

CHECKOUT = Path(__file__).parents[2]
PATH = f"{sys.prefix}/bin:/usr/local/bin:/usr/sbin:/usr/bin"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# A Python that bundles its own OpenSSL reads Debian's trust store only through SSL_CERT_FILE.
_ENVIRONMENT = {"PATH": PATH, "SSL_CERT_FILE": CA_BUNDLE}
_ROOT = """\
set -e
mount -t tmpfs -o mode=755 none "$PWD" && cd "$PWD"
for name in usr etc var; do
  mkdir -p $name .layers/$name/upper .layers/$name/work
  lower={debian}/$name:/$name
  # overlayfs refuses nested lower directories (ELOOP), as with a checkout under /var.
  case {debian} in /$name/*) cp -a {debian}/$name/. .layers/$name/upper; lower=/$name; esac
  mount -t overlay none $name \\
    -o lowerdir=$lower,upperdir=.layers/$name/upper,workdir=.layers/$name/work
done
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
mkdir -p dev proc run srv home root && mkdir -m 1777 tmp
mount --rbind /dev dev && mount --rbind /proc proc
for path in {shared}; do mkdir -p .$path && mount --bind -o ro $path .$path; done
rm -f etc/hosts etc/resolv.conf && echo 'multi on' >etc/host.conf
echo 'hosts: files dns' >etc/nsswitch.conf
echo ready
exec cat
"""


class Machine:
    """Runs commands in private mount and network namespaces; its writes go to an overlay."""

    def __init__(self, directory, host, stack):
        if os.getuid() or not DEBIAN_ROOT.exists():
            skip_or_fail("root, and the programs from `make tools`")
        self.host, self.root, self._stack = host, directory / "root", stack
        # A service starts a worker for each core, and each worker spends a second on imports.
        self.cpu_count = 1
        self.root.mkdir(parents=True)
        shared = [each for each in (sys.base_prefix, CHECKOUT, sys.prefix) if each != "/usr"]
        script = _ROOT.format(debian=DEBIAN_ROOT.resolve(), shared=shlex.join(map(str, shared)))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with enter_namespace(host.namespace):
            holder = subprocess.Popen(
                ["unshare", "-mu", "sh", "-c", script], cwd=self.root, **pipes
            )
        self._holder = stack.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        self._enter = ["nsenter", "-t", str(holder.pid), "-m", "-u", "-n"]
        self.run_shell("id Debian-exim || useradd --system --user-group Debian-exim")

    def get_path(self, name):
        return Path(f"/proc/{self._holder.pid}/root{self.root}{name}")

    def mount_path(self, *arguments):
        subprocess.run([*self._enter, "mount", *map(str, arguments)], check=True)

    def remove_python_packages(self, names):
        """Hide the named distributions from this machine alone."""
        site_packages = sysconfig.get_path("purelib")
        upper, work = (self.root / ".layers/python" / name for name in ("upper", "work"))
        subprocess.run([*self._enter, "mkdir", "-p", upper, work], check=True)
        layers = f"lowerdir={site_packages},upperdir={upper},workdir={work}"
        self.mount_path("-t", "overlay", "-o", layers, "none", f"{self.root}{site_packages}")
        top_levels = {file.parts[0] for name in names for file in metadata.files(name)}
        self.run_command(["rm", "-rf", *top_levels - {"..", "__pycache__"}], cwd=site_packages)

    def build_command(self, arguments, *, become=(), cwd="/", environment=None):
        variables = _ENVIRONMENT | {"PYTHON_CPU_COUNT": self.cpu_count} | (environment or {})
        settings = [f"{k}={v}" for k, v in variables.items()]
        inner = ["setpriv", *become, "--pdeathsig", "TERM", "env", "-i", "-C", cwd, *settings]
        return [*self._enter, "chroot", str(self.root), *inner, *map(str, arguments)]

    def run_command(self, arguments, *, stdin=b"", expect=0, **options):
        result = subprocess.run(
            self.build_command(arguments, **options),
            input=stdin,
            capture_output=True,
            start_new_session=True,
        )
        output = (result.stdout + result.stderr).decode(errors="replace")
        assert expect in (None, result.returncode), output
        return output if expect is not None else (result.returncode, output)

    def run_shell(self, script, **options):
        return self.run_command(["sh", "-ec", script], **options)

    def create_daemon(self, name, arguments, **options):
        daemon = Daemon(
            self.build_command(arguments, **options), None, self.root.with_name(f"{name}.log")
        )
        self._stack.callback(daemon.stop)
        return daemon

    def configure_dns(self, nameserver, names):
        self.get_path("/etc/resolv.conf").write_text(f"nameserver {nameserver}\n")
        self.write_hosts(names)

    def write_hosts(self, names):
        """Replace /etc/hosts atomically, since running programs read it."""
        lines = [("127.0.0.1", "localhost"), *names]
        pending = self.get_path("/etc/hosts.new")
        pending.write_text("".join(f"{ip} {name}\n" for ip, name in lines))
        pending.replace(self.get_path("/etc/hosts"))


@contextmanager
def create_machine(directory, host):
    with ExitStack() as stack:
        yield Machine(directory, host, stack)
