"""Reading manifests as people have them: any common format, judged by content."""

from flowdc.manager.manifests.manifest import Manifest, open_manifest

__all__ = ["Manifest", "open_manifest"]
