"""One fuzzing run: libFuzzer generates inputs from Python coverage, and this counts outcomes."""

import atexit
import hashlib
import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from collections import Counter

import atheris

from fuzz.inputs import FuzzFailureError, mutate_input, require_invariant
from fuzz.typescript import TypeScriptProcess

# CPU time per instrumented input of at most 2.5 MiB, and peak memory per process.
MAX_CPU_SECONDS = 10
MAX_MEMORY_BYTES = 768 << 20
_MAX_INPUT_BYTES = 6000
_RESEED_PROBABILITY = 0.2


def _raise_timeout(_signal, frame):
    raise FuzzFailureError("Python is too slow", frame.f_code.co_qualname)


class Campaign:
    def __init__(self, name, target, directory):
        self._name, self._target, self._directory = name, target, directory
        self._typescript = TypeScriptProcess(MAX_CPU_SECONDS)
        self._outcomes = Counter()
        self._failures = {}
        self._seeds = []
        self._slowest_seconds = 0
        directory.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGPROF, _raise_timeout)

    def check_input(self, data):
        start_time, peak_before = self._get_cpu_seconds(), self._get_peak_bytes()
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        try:
            outcome = self._target.check_input(data, self._typescript)
            peak = self._get_peak_bytes()
            require_invariant(
                peak < MAX_MEMORY_BYTES or peak == peak_before, "too much memory", peak
            )
            return outcome
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            if (cpu_seconds := self._get_cpu_seconds() - start_time) > self._slowest_seconds:
                self._slowest_seconds = cpu_seconds
                (self._directory / "slowest").write_bytes(data)

    def run_campaign(self, seed, seconds):
        """Fuzz for `seconds`, then exit the process, because libFuzzer never returns."""
        seed_directory, corpus_directory = self._directory / "seeds", self._directory / "learned"
        for directory in (seed_directory, corpus_directory):
            directory.mkdir(exist_ok=True)
        self._seeds = list(self._target.generate_seeds())
        for data in self._seeds:
            (seed_directory / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)
        start_cpu_time, start_time = time.process_time(), time.monotonic()

        def run_input(data):
            self._record_outcome(data)
            elapsed = time.monotonic() - start_time
            if elapsed >= seconds:
                print(
                    self._format_report(seed, elapsed, time.process_time() - start_cpu_time),
                    flush=True,
                )
                self._typescript.stop()
                atexit._run_exitfuncs()  # a target may have a temporary directory
                os._exit(bool(self._failures))

        # libFuzzer's own limits count wall time, and stop at the first fault.
        flags = f"-seed={seed} -max_len={_MAX_INPUT_BYTES} -timeout=86400 -reload=0"
        # Without -artifact_prefix, crash-* and slow-unit-* files go to the working directory.
        path_arguments = [
            f"-artifact_prefix={self._directory}/",
            str(corpus_directory),
            str(seed_directory),
        ]
        arguments = [sys.argv[0], *flags.split(), "-verbosity=0", *path_arguments]
        atheris.Setup(arguments, run_input, custom_mutator=self._mutate_input)
        atheris.Fuzz()

    def _record_outcome(self, data):
        try:
            self._outcomes[self.check_input(data)] += 1
        except FuzzFailureError as failure:
            self._save_failure(failure.args[0], data)
        except Exception as error:
            function_name = traceback.extract_tb(error.__traceback__)[-1].name
            self._save_failure(f"Python raised {type(error).__name__} in {function_name}", data)

    def _save_failure(self, kind, data):
        self._outcomes["FAULT"] += 1
        file = self._directory / f"fault-{hashlib.sha256(kind.encode()).hexdigest()[:8]}"
        if kind not in self._failures or len(data) < file.stat().st_size:
            file.write_bytes(data)
        if kind not in self._failures:
            print(f"{file}: {kind}", file=sys.stderr, flush=True)
        self._failures[kind] = str(file)

    def _mutate_input(self, data, max_bytes, seed):
        def mutate_bytes(data):
            return atheris.Mutate(data, min(len(data) + 100, max_bytes))

        rng = random.Random(seed)
        # libFuzzer drops seeds that add no Python coverage, though TypeScript's may differ.
        if rng.random() < _RESEED_PROBABILITY:
            data = rng.choice(self._seeds)[:max_bytes]
        return mutate_input(data, self._target.DICTIONARY, rng, mutate_bytes)[:max_bytes]

    def _get_cpu_seconds(self):
        return time.process_time() + self._typescript.cpu_seconds

    def _get_peak_bytes(self):
        python = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        return max(python, self._typescript.peak_bytes)

    def _format_report(self, seed, seconds, python_seconds):
        report = {
            "target": self._name,
            "seed": seed,
            "inputs": self._outcomes.total(),
            "seconds": round(seconds),
            "python_cpu_seconds": round(python_seconds, 1),
            "node_cpu_seconds": round(self._typescript.cpu_seconds, 1),
            "slowest_input_cpu_seconds": round(self._slowest_seconds, 2),
            "peak_mib": self._get_peak_bytes() >> 20,
            "outcomes": dict(self._outcomes.most_common()),
            "faults": self._failures,
        }
        return json.dumps(report, indent=1)
