import os
import subprocess
import sys

# A new interpreter, because prometheus-client selects multiprocess mode at import.
COUNT_GETPID_CALLS = """
import os

calls, real_getpid = [], os.getpid
os.getpid = lambda: calls.append(1) or real_getpid()
from twinseal.service import metrics

metrics.count_lookup("cached")
calls.clear()
metrics.count_lookup("cached")
print(len(calls))
"""


def test_multiprocess_counter_does_not_call_getpid_per_update(tmp_path):
    """Fails if prometheus-client stops reading its undocumented `values.ValueClass`."""
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", COUNT_GETPID_CALLS], env=environment)
    assert output == b"0\n"
    assert len(list(tmp_path.glob("counter_*.db"))) == 1
