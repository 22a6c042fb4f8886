import subprocess
import sys

# A process of its own, since the heap's state and malloc's options are global.
SCRIPT = """
import psutil
from twinseal.service.allocator import fix_malloc_thresholds, trim_heap

fix_malloc_thresholds()
buffers = [b"x" * (256 * 1024 + index) for index in range(200)]
del buffers[::2]
before = psutil.Process().memory_info().rss
trim_heap()
print(before - psutil.Process().memory_info().rss)
"""


def test_trim_heap_releases_free_pages_between_live_buffers():
    released_bytes = int(subprocess.check_output([sys.executable, "-c", SCRIPT]))
    assert released_bytes > 20_000_000
