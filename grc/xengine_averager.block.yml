id: xengine_averager
label: Averager
category: '[X-Engine]'
flags: [python]

parameters:
- id: dumps
  label: Dumps
  dtype: int
  default: '1'
- id: channels
  label: Channels
  dtype: int
  default: '1'
- id: device
  label: Device
  category: Advanced
  dtype: enum
  default: auto
  options: [auto, cpu, gpu]
  option_labels: [GPU if there is one, CPU, GPU]
  hide: part

inputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

outputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ dumps >= 1 }
- ${ channels >= 1 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.Averager(
        dumps=${dumps},
        channels=${channels},
        device='${device}',
    )

documentation: |-
  Averages dumps in time and frequency, weighted by valid samples and leaving out what is flagged.

  Dumps: how many become one.
  Channels: how many neighbours become one. It must divide the number of channels.

file_format: 1
