id: xengine_recorder
label: Voltage Recorder
category: '[X-Engine]'
flags: [python]

parameters:
- id: array
  label: Array
  dtype: raw
  default: xengine_array_0
  hide: part
- id: path
  label: File
  dtype: file_save
  default: voltages.sigmf-meta
- id: ports
  label: Input ports
  dtype: enum
  default: single
  options: [single, antenna, input]
  option_labels: [One for all, One per antenna, One per input]
  hide: part
- id: overwrite
  label: Overwrite
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part
- id: start_time
  label: Start time (ISO 8601, UTC)
  category: Advanced
  dtype: string
  hide: part

inputs:
- label: in
  domain: stream
  dtype: ${ array.port_type }
  vlen: ${ array.vector_length(ports) }
  multiplicity: ${ array.port_count(ports) }

asserts:
- ${ "Choose a file" and (path) }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.Recorder(
        ${path},
        ${array}.array,
        layout=${array}.layout,
        ports='${ports}',
        overwrite=${overwrite},
        start_time=${start_time} or None,
    )

documentation: |-
  Records voltages as SigMF, with their times, gaps and retunes. It takes the same ports as the Correlator, and replaying the recording gives the same dumps as the live run.

  File: NAME or NAME.sigmf-meta; the samples go to NAME.sigmf-data.
  Start time: the time of the first sample, for sources that send no rx_time tag.

file_format: 1
