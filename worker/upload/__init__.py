"""Putting files where `--upload` says. docs/storage.md lists the URLs."""

import re

from flowdc.errors import InputError
from flowdc.settings.upload import UploadOptions
from flowdc.worker.upload.destination import Destination, RemoteFolder
from flowdc.worker.upload.s3 import S3Folder
from flowdc.worker.upload.template import TemplateDestination
from flowdc.worker.upload.tools import GoogleFolder, IrodsFolder, RcloneFolder, SshFolder

__all__ = ["Destination", "RemoteFolder", "open_destination"]

_BY_PREFIX: dict[str, type[RemoteFolder]] = {
    "s3://": S3Folder,
    "gs://": GoogleFolder,
    "rclone:": RcloneFolder,
    "irods://": IrodsFolder,
    "scp://": SshFolder,
}
# A password before the host, a signed query, or the parameters of an rclone connection string.
_MAY_HOLD_CREDENTIALS = re.compile(r"://[^/@]*:[^@]*@|\?|^rclone::?[^:/]*,")


def open_destination(options: UploadOptions) -> Destination:
    """Checks only how the destination is written: nothing is contacted."""
    url = options.upload
    if not url:
        raise InputError("No destination is given. Pass --upload URL.")
    if _MAY_HOLD_CREDENTIALS.search(url):
        raise InputError(
            "--upload is recorded in dataset.json, so it may hold no password, query or rclone "
            "parameters. Put them in the environment, or in the tool's own configuration."
        )
    if not url.isprintable():
        raise InputError(f"--upload {url!r} has a control character. Remove it.")
    if options.upload_command is not None:
        return TemplateDestination(url, options.upload_retries, options.upload_command)
    for prefix, folder_type in _BY_PREFIX.items():
        if url.startswith(prefix):
            return folder_type(url, options.upload_retries)
    raise InputError(
        f"--upload {url} names no storage that FLOW-DC knows. Start it with one of "
        f"{', '.join(_BY_PREFIX)} or give your own tool with --upload-command."
    )
