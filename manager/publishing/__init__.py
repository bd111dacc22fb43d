"""Keeping the dataset at `--upload` in step with OUT. Everything here blocks.

Workers put the tars. The manager adds each accepted shard's ledger and then its summary, so a
shard counts at the destination only once it is whole there.
"""

from flowdc.manager.publishing.checking import check_destination, joining_destination
from flowdc.manager.publishing.publisher import Publisher, retract

__all__ = ["Publisher", "check_destination", "joining_destination", "retract"]
