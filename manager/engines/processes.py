"""Starting processes on this machine."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import flowdc


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def find_program(name: str) -> str | None:
    """Beside this Python first: its environment may not be activated."""
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


async def start_python(module: str, log: Path) -> asyncio.subprocess.Process:
    """Run `module.main()` with pipes. Nothing is imported from the user's current folder."""
    home = str(Path(flowdc.__file__).parent.parent)
    code = f"import sys; sys.path.append({home!r}); from {module} import main; main()"
    with log.open("ab") as errors:
        return await asyncio.create_subprocess_exec(
            sys.executable,
            *("-P", "-c", code),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        )
