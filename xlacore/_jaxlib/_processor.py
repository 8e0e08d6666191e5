"""Telling processors apart, since XLA compiles for every feature of the one it runs on."""

import functools
import hashlib
import platform
import re
from pathlib import Path


@functools.cache
def processor_identity() -> str:
    try:
        listed = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    except OSError:
        listed = None
    # Where the features cannot be read, only the same machine is known to have them.
    features = sorted(listed[1].split()) if listed else [platform.processor(), platform.node()]
    digest = hashlib.sha256(" ".join(features).encode()).hexdigest()[:12]
    return f"{platform.system()} {platform.machine()} {digest}"
