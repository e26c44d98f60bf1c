id: xengine_flagger
label: Flagger
category: '[X-Engine]'
flags: [python]

parameters:
- id: flag_inputs
  label: Inputs to mask
  dtype: string
  hide: ${ 'none' if flag_inputs else 'part' }
- id: flag_channels
  label: Channels to mask
  dtype: string
  hide: ${ 'none' if flag_channels else 'part' }
- id: flag_frequencies_hz
  label: Frequencies to mask (Hz)
  dtype: string
  hide: ${ 'none' if flag_frequencies_hz else 'part' }
- id: threshold
  label: Threshold (sigma)
  dtype: real
  default: '6'
- id: window
  label: 'Window (dumps, 0: auto)'
  dtype: int
  default: '0'
  hide: part
- id: kurtosis_threshold
  label: Kurtosis limit (sigma)
  category: Advanced
  dtype: real
  default: '5'
  hide: part
- id: max_clipped
  label: Most clipped (fraction)
  category: Advanced
  dtype: real
  default: '0.01'
  hide: part
- id: min_valid
  label: Least valid (fraction)
  category: Advanced
  dtype: real
  default: '0.25'
  hide: part
- id: dead_below
  label: Dead below (power ratio)
  category: Advanced
  dtype: real
  default: '0.05'
  hide: part
- id: hot_above
  label: Hot above (power ratio)
  category: Advanced
  dtype: real
  default: '8'
  hide: part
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
- id: control
  domain: message
  optional: true

outputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ threshold >= 0 }
- ${ window >= 0 }
- ${ kurtosis_threshold >= 0 }
- ${ 0 <= max_clipped <= 1 }
- ${ 0 <= min_valid <= 1 }
- ${ 0 <= dead_below < 1 }
- ${ hot_above == 0 or hot_above > 1 }

templates:
  imports: |-
    import pmt
    import xengine.blocks
  make: |-
    xengine.blocks.Flagger(
        flag_inputs=${flag_inputs},
        flag_channels=${flag_channels},
        flag_frequencies_hz=${flag_frequencies_hz},
        threshold=${threshold},
        window=${window} or None,
        kurtosis_threshold=${kurtosis_threshold},
        max_clipped=${max_clipped},
        min_valid=${min_valid},
        dead_below=${dead_below},
        hot_above=${hot_above},
        device='${device}',
    )
  callbacks:
  - |-
    to_basic_block()._post(pmt.intern('control'), pmt.to_pmt({'flag_inputs': ${flag_inputs}}))
  - |-
    to_basic_block()._post(pmt.intern('control'), pmt.to_pmt({'flag_channels': ${flag_channels}}))
  - |-
    to_basic_block()._post(pmt.intern('control'), pmt.to_pmt({'flag_frequencies_hz': ${flag_frequencies_hz}}))

documentation: |-
  Flags interference, broken inputs and what you mask. It sets cause bits and changes no data.

  The masks are text with commas, and may change while running:
  • Inputs: 3, S05, S07:y (an input number, an antenna, one feed)
  • Channels: 0, 10:20 (10 up to 19)
  • Frequencies: 88e6:108e6

  Threshold: the level of the SumThreshold search; 0 turns it off.
  Window: dumps searched together, and so held back. Auto is 16, or what fits in 2 GiB.
  Most clipped turns off at 1, and the other limits at 0. Dead and hot compare an input's power with the others'.

  The control port takes a dict with flag_inputs, flag_channels or flag_frequencies_hz.

file_format: 1
