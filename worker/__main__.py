"""The worker's process: `CONFIG PARTITION FOLDER` runs one task, and no arguments a fork server."""

import faulthandler
import gc
import logging
import os
import sys
from pathlib import Path

from flowdc.lazy import trim_startup


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(process)d %(name)s: %(message)s")
    faulthandler.enable()  # a crash in a native library leaves its place in the log
    trim_startup()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it freed
    gc.disable()
    import uvloop

    from flowdc.worker.process.forking import fork_on_request
    from flowdc.worker.process.lifetime import run_one, serve

    gc.freeze()  # collections skip the modules, and so leave the pages that forks share alone
    gc.set_threshold(50_000)  # as thousands of hosts come and go, a lower one is met all the time
    gc.enable()
    # Freeing one large block makes glibc keep its heap, instead of faulting it in for each body.
    bytes(16 << 20)
    if sys.argv[1:]:
        uvloop.run(run_one(*map(Path, sys.argv[1:])))
    else:
        fork_on_request()
        uvloop.run(serve())


if __name__ == "__main__":
    main()
