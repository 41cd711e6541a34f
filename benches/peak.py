"""peak.py REPORT COMMAND...: runs the command, and writes its seconds and its peak resident bytes to REPORT.

A child's peak starts at the size of its parent, so that must be a process as small as this one.
"""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    unit = 1 if sys.platform == "darwin" else 1024
    Path(report).write_text(f"{time.perf_counter() - start} {usage.ru_maxrss * unit}")
    sys.exit(os.waitstatus_to_exitcode(status))
