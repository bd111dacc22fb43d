"""Cutting a manifest into partitions, in flat memory."""

from flowdc.manager.planning.plan import Partition, Plan, load_plan, partition_path
from flowdc.manager.planning.planner import make_plan

__all__ = ["Partition", "Plan", "load_plan", "make_plan", "partition_path"]
