"""Garbage collection: delete the data of old runs that no open run, recent run or schedule references."""

from sealrun.hosts.collecting.collection import (
    CollectionResult,
    FreedSpace,
    collect,
    collect_before,
    collect_daily,
)

__all__ = ["CollectionResult", "FreedSpace", "collect", "collect_before", "collect_daily"]
