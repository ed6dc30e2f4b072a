"""Store the channel in LangGraph's `DeltaChannel`, which is in beta."""

from collections.abc import Sequence
from typing import Any, Self

from langgraph.channels.delta import DeltaChannel

from pactgraph.base.record import check_version
from pactgraph.channel import VERSION, Channel, as_channel


class StoredChannel(DeltaChannel[Channel]):
    """Checkpoints hold the writes, not the sum of them, so storage grows linearly."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        restored = super().from_checkpoint(checkpoint)
        stored = restored.value
        check_version(stored.get("version") if isinstance(stored, dict) else stored.version, VERSION, "This checkpoint")
        restored.value = as_channel(stored)
        return restored

    def replay_writes(self, writes: Sequence[Any]) -> None:
        for _, _, write in writes:
            check_version(write.get("version") if isinstance(write, dict) else None, VERSION, "This checkpoint")
        super().replay_writes(writes)
