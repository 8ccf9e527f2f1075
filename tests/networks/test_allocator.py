import platform
import subprocess
import sys

import pytest

# Counts the page faults of calls that each need 64 MB of working memory. glibc takes about ten
# fresh blocks before its small cached fragments stop keeping the freed ones apart.
PROGRAM = """
import resource
from edropout.networks import keep_freed_memory
keep_freed_memory()

import jax, numpy as np
x, w = jax.device_put((np.ones((2**14, 2), "f4"), np.ones((2, 2**10), "f4")))
step = jax.jit(lambda x, w: (x @ w).T @ x)
faults = []
for _ in range(40):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(x, w).block_until_ready()
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(faults[0], int(np.median(faults)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_later_steps_reuse_the_pages_of_earlier_ones():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    first, usual = map(int, output.split())
    assert usual < first / 10
