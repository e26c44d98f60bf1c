id: xengine_udp_source
label: UDP Voltage Source
category: '[X-Engine]'
flags: [python, throttle]

parameters:
- id: array
  label: Array
  dtype: raw
  default: xengine_array_0
  hide: part
- id: address
  label: Addresses
  dtype: string
  default: 127.0.0.1:7148
- id: interface
  label: Multicast interface (IPv4)
  dtype: string
  hide: ${ 'none' if interface else 'part' }
- id: start_time
  label: Time of timestamp 0 (ISO 8601, UTC)
  dtype: string
  hide: part
- id: duration
  label: 'Duration (s, 0: no end)'
  dtype: real
  default: '0'
  hide: ${ 'none' if duration else 'part' }
- id: stop_after_silence
  label: 'End after silence (s, 0: never)'
  category: Advanced
  dtype: real
  default: '0'
  hide: part
- id: window_samples
  label: 'Reorder window (samples, 0: auto)'
  category: Advanced
  dtype: int
  default: '0'
  hide: part
- id: buffer_mb
  label: 'Buffer (MB, 0: auto)'
  category: Advanced
  dtype: real
  default: '0'
  hide: part

outputs:
- label: voltages
  domain: stream
  dtype: ${ array.port_type }
  vlen: ${ array.vector_length() }

asserts:
- ${ "Set the Array block to UDP packets" and (array.described_by == 'udp') }
- ${ "Give an address" and (address) }
- ${ duration >= 0 }
- ${ stop_after_silence >= 0 }
- ${ window_samples >= 0 }
- ${ buffer_mb >= 0 }

templates:
  imports: import xengine.blocks
  make: |-
    ${array}.source(
        'udp',
        address=${address},
        interface=${interface} or None,
        start_time=${start_time} or None,
        duration=${duration} or None,
        stop_after_silence=${stop_after_silence} or None,
        window_samples=${window_samples} or None,
        buffer_mb=${buffer_mb} or None,
    )

documentation: |-
  Receives voltages from F-engines as UDP packets, places them by their timestamps, and marks what is missing as gaps.

  Set the Array block to UDP packets. Its array file's [packets] table sizes the ports. The table names a preset (ata-snap or vdif) or lists the header's fields.

  Addresses: HOST:PORT, unicast or multicast, with commas between several. HOST+3:PORT adds the next three hosts.
  Multicast interface: the address of the interface on which to join groups; empty is loopback.
  Duration: counted in samples, from the first packet.
  Reorder window: how far out of order a packet may come.
  Buffer: the memory in which packets wait for the next block.

file_format: 1
