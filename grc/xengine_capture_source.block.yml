id: xengine_capture_source
label: Capture Source
category: '[X-Engine]'
flags: [python, throttle]

parameters:
- id: array
  label: Array
  dtype: raw
  default: xengine_array_0
  hide: part
- id: start
  label: Skip (s)
  dtype: real
  default: '0'
  hide: ${ 'none' if start else 'part' }
- id: duration
  label: 'Duration (s, 0: all)'
  dtype: real
  default: '0'
  hide: ${ 'none' if duration else 'part' }
- id: real_time
  label: Real time
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
- id: repeat
  label: Repeat
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
- id: start_time
  label: Start time (ISO 8601, UTC)
  category: Advanced
  dtype: string
  hide: part

outputs:
- label: voltages
  domain: stream
  dtype: ${ array.port_type }
  vlen: ${ array.vector_length() }

asserts:
- ${ "Choose the file in the Array block, under Described by Capture" and (array.described_by == 'capture') }
- ${ start >= 0 }
- ${ duration >= 0 }
- ${ "Seconds need the sample rate" and (array.sample_rate_hz or not (start or duration or real_time)) }

templates:
  imports: import xengine.blocks
  make: |-
    ${array}.source(
        'capture',
        loop=${repeat},
        start=${start},
        duration=${duration} or None,
        real_time=${real_time},
        start_time=${start_time} or None,
    )

documentation: |-
  Replays recorded voltages: raw, SigMF, GUPPI, PSRDADA or VDIF, with their times and gaps.

  Choose the file in the Array block (Described by: Capture), as its header sizes the ports of this block and of the next.

  Real time: deliver at the sample rate, not as fast as possible.
  Repeat: start again at the end with time running on, until the duration has passed.
  Start time: replaces the time that the file gives.

file_format: 1
