id: xengine_baseline_selector
label: Baseline Selector
category: '[X-Engine]'
flags: [python]

parameters:
- id: baselines
  label: Baselines
  dtype: raw
  default: '[(1, 0)]'
- id: channels
  label: Vector length (channels)
  dtype: int
  default: xengine_array_0.channels
- id: keep_flagged
  label: Keep flagged values
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part

inputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

outputs:
- label: out
  domain: stream
  dtype: complex
  vlen: ${ channels }
  multiplicity: ${ len(baselines) }

asserts:
- ${ "Baselines is a list of pairs" and (len(baselines) and all(isinstance(pair, (list, tuple)) and len(pair) == 2 for pair in baselines)) }
- ${ channels >= 1 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.BaselineSelector(
        ${baselines},
        channels=${channels},
        keep_flagged=${keep_flagged},
    )

documentation: |-
  Turns chosen baselines into plain complex vectors, one per dump, for the stock sinks. Each baseline has an output.

  Baselines: a list of pairs, each of input numbers or feed names: [(1, 0), ('S05:x', 'S07:x')]. The pair (i, j) gives the mean of x_i × conj(x_j), and (i, i) is a power spectrum.
  Vector length: the number of channels in the dumps (after any FFT or Averager), or a divisor of it, which averages neighbours. 1 gives one value a dump, for a QT GUI Time Sink.
  Keep flagged values: otherwise they are left out, and a value with nothing behind it is zero.

  For a QT GUI Vector Sink, follow it with Complex to Mag or Complex to Arg.

file_format: 1
