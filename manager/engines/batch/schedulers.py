"""Which scheduler a run uses, with what options, and whether that can work."""

import dataclasses
import os
import shutil
from pathlib import Path

from flowdc.errors import InputError
from flowdc.manager.engines.batch.factory import Factory
from flowdc.manager.engines.batch.job import read_setup
from flowdc.manager.engines.batch.slurm import Slurm
from flowdc.manager.engines.vine_advice import require_taskvine
from flowdc.resources import allow_open_files
from flowdc.settings import ClusterOptions
from flowdc.settings.config_file import read_config
from flowdc.settings.loading import checked_options

_SPARE_FILES = 64
_SITE_OPTIONS = ("batch_options", "workers", "worker_setup", "port")
_SUBMIT_PROGRAMS = {
    "slurm": "sbatch",
    "condor": "condor_submit",
    "lsf": "bsub",
    "moab": "msub",
    "flux": "flux",
    "local": "bash",
} | dict.fromkeys(["uge", "pbs", "torque"], "qsub")


def scheduler_for(options: ClusterOptions, folder: Path) -> Slurm | Factory:
    return (Slurm if options.batch == "slurm" else Factory)(options, folder)


def check_cluster(options: ClusterOptions) -> None:
    """Refuses what cannot work before the planning, which may take an hour."""
    require_taskvine()
    if options.batch == "off":
        return
    if not shutil.which(program := _SUBMIT_PROGRAMS[options.batch]):
        raise InputError(
            f"--batch {options.batch} needs {program}, which is not on the PATH. "
            "Run the command on a node from which jobs can be submitted."
        )
    options = with_site_options(options)
    # TaskVine holds a socket for each worker.
    wanted = (options.workers or 0) + _SPARE_FILES
    if (files := allow_open_files(wanted)) < wanted:
        raise InputError(
            f"--workers {options.workers} needs {wanted:,} open files, and this process may have "
            f"{files:,}. Have the hard limit, `ulimit -Hn`, raised, or ask for fewer workers."
        )
    read_setup(options)
    scheduler_for(options, Path()).check()


def with_site_options(options: ClusterOptions) -> ClusterOptions:
    """The site's file is read anew for each run, so a mended one also mends `flowdc resume`."""
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    if not (path := Path(home, "flowdc", "batch.yaml")).exists():
        return options
    site = read_config(path)
    if others := sorted(site.keys() - _SITE_OPTIONS):
        raise InputError(
            f'{path} sets "{others[0]}", but it is only for {", ".join(_SITE_OPTIONS)}. '
            "Give other options as flags, or with --config."
        )
    site = checked_options(site, path)
    if setup := site.get("worker_setup"):
        site["worker_setup"] = str(path.parent / Path(setup).expanduser())
    batch_options = [*site.pop("batch_options", []), *options.batch_options]
    unset = {name: value for name, value in site.items() if getattr(options, name) is None}
    return dataclasses.replace(options, batch_options=batch_options, **unset)
