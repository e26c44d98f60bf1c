"""The source of an MPI rank's voltages. It is for the commands, not for Companion."""

from xengine.blocks.voltage_source import VoltageSource


class RankSource(VoltageSource):
    """Takes the place of a source whose reader has been wrapped in a `xengine.cluster.relay.Relay`."""

    def request_end(self) -> None:
        # The reader marks the end itself, where the other ranks' streams end too.
        self._pace_items = None
        self.reader.request_end()
