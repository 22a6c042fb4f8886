"""The TypeScript implementation of the format, in one long-lived Node process."""

import base64
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

from fuzz.inputs import FuzzFailureError, require_invariant
from twinseal_sandbox.drivers.thunderbird.desktop import ADDON_DIRECTORY

VECTORS = Path(__file__).parents[1] / "vectors"


class TypeScriptProcess:
    def __init__(self, max_cpu_seconds):
        self._max_cpu_seconds = max_cpu_seconds
        self._script = tempfile.TemporaryFile()  # noqa: SIM115
        self._node = None
        self._earlier_seconds = 0
        self.peak_bytes = 0

    def _start_node(self):
        if not self._script.tell():
            bundle = ["npx", "esbuild", "--bundle", "--platform=node", "test/support/fuzzed.ts"]
            subprocess.run(bundle, cwd=ADDON_DIRECTORY, check=True, stdout=self._script)
        script = self._script.fileno()
        load = f"eval(fs.readFileSync('/dev/fd/{script}', 'utf8'))"
        self._node = subprocess.Popen(
            ["node", "--max-old-space-size=256", "-e", load, VECTORS / "keys"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[script],
        )

    @property
    def cpu_seconds(self):
        """Node's total CPU time, which is independent of machine load."""
        if not self._node:
            return self._earlier_seconds
        user, system = Path(f"/proc/{self._node.pid}/stat").read_text().split()[13:15]
        return self._earlier_seconds + (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def call_function(self, call, data, **options):
        if not self._node:
            self._start_node()
        request = {"call": call, "input": base64.b64encode(data).decode(), **options}
        start_cpu_seconds = None
        try:
            self._node.stdin.write(json.dumps(request).encode() + b"\n")
            self._node.stdin.flush()
            while not select.select([self._node.stdout], [], [], 0.2)[0]:
                start_cpu_seconds = start_cpu_seconds or self.cpu_seconds
                require_invariant(
                    self.cpu_seconds - start_cpu_seconds < self._max_cpu_seconds,
                    "TypeScript is too slow",
                )
            require_invariant(line := self._node.stdout.readline(), "Node has died")
        except FuzzFailureError:
            self.stop()
            raise
        response = json.loads(line)
        self.peak_bytes = max(self.peak_bytes, response.pop("peakBytes"))
        if "threw" in response:
            raise FuzzFailureError(
                "TypeScript threw " + response["threw"].partition("\n")[0], response
            )
        return response

    def stop(self):
        if self._node:
            self._earlier_seconds = self.cpu_seconds
            self._node.kill()
            self._node.communicate()
            self._node = None
