"""The base of the blocks that receive voltages as packets."""

import os
from collections.abc import Sequence
from typing import Any

from xengine.blocks.voltage_source import VoltageSource
from xengine.packets.reader import PacketReader, open_packets
from xengine.packets.settings import PacketSettings


class PacketSource(VoltageSource):
    """``port`` is the one that the first address was bound to, or None for a file."""

    Settings = PacketSettings
    reader: PacketReader

    def __init__(self, name: str, reader: PacketReader) -> None:
        super().__init__(name, reader)
        self.port = reader.addresses[0].port if reader.addresses else None

    def request_end(self) -> None:
        # The reader marks the end itself, once the packets that it holds have gone out.
        self.reader.request_end()


def open_packet_source(inputs: Sequence[str | os.PathLike[str]], /, **options: Any) -> PacketSource:
    """The block for inputs that pass `is_packet_input`. ``options`` are those of `PacketSettings`."""
    reader = open_packets(inputs, **options)
    return PacketSource(f"{reader.protocol}_source", reader)
