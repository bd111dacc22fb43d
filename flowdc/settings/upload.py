from dataclasses import dataclass

from flowdc.settings.option import option


@dataclass(frozen=True, kw_only=True)
class UploadOptions:
    """Cloud storage"""

    upload: str | None = option(
        None,
        "where workers push their tars: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, "
        "rclone:REMOTE:PATH, irods://ZONE/PATH or scp://HOST/PATH",
        "URL",
        fixed=True,
    )
    upload_command: str | None = option(
        None,
        "upload with this command instead, as in 'mytool put {file} {url}'; no shell is used",
        "TEMPLATE",
        secret=True,
    )
    upload_retries: int = option(5, "further tries after a failed upload", "N", least=0)
