id: xengine_sky_simulator
label: Sky Simulator
category: '[X-Engine]'
flags: [python, throttle]

parameters:
- id: array
  label: Array
  dtype: raw
  default: xengine_array_0
  hide: part
- id: sky
  label: Sky file
  dtype: file_open
  hide: ${ 'none' if sky else 'part' }
- id: sources
  label: Sources
  dtype: raw
  default: '[dict(flux=0.5, l=0.3, m=-0.2)]'
  hide: ${ 'part' if not sky else 'all' }
- id: samples
  label: 'Samples (0: no end)'
  dtype: int
  default: '0'
  hide: ${ 'none' if samples else 'part' }
- id: real_time
  label: Real time
  dtype: bool
  default: 'True'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
- id: noise
  label: Noise power (flux units)
  dtype: real
  default: '1.0'
  hide: part
- id: gain_error
  label: Gain error (rms fraction)
  category: Faults
  dtype: real
  default: '0'
  hide: part
- id: phase_error_deg
  label: Phase error (rms degrees)
  category: Faults
  dtype: real
  default: '0'
  hide: part
- id: bandpass_slope_db
  label: Bandpass slope (dB)
  category: Faults
  dtype: real
  default: '0'
  hide: part
- id: interference
  label: Interference
  category: Faults
  dtype: raw
  default: '[]'
  hide: part
- id: lost_fraction
  label: Lost packets (fraction)
  category: Faults
  dtype: real
  default: '0'
  hide: part
- id: dead_inputs
  label: Dead inputs
  category: Faults
  dtype: raw
  default: '[]'
  hide: part
- id: level
  label: Level (rms counts)
  category: Advanced
  dtype: real
  default: '16'
  hide: part
- id: seed
  label: Seed
  category: Advanced
  dtype: int
  default: '0'
  hide: part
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
- ${ "The simulator gives only the default layout" and (array.layout == type(array.layout)()) }
- ${ samples >= 0 }
- ${ noise >= 0 }
- ${ 0 <= lost_fraction <= 1 }
- ${ 0 <= gain_error <= 3 }
- ${ seed >= 0 }
- ${ "Interference and dead inputs are lists" and (isinstance(interference, (list, tuple)) and isinstance(dead_inputs, (list, tuple))) }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.SkySimulator(
        ${array}.array,
        sources=${sky} or ${sources},
        samples=${samples} or None,
        real_time=${real_time},
        noise=${noise},
        gain_error=${gain_error},
        phase_error_deg=${phase_error_deg},
        bandpass_slope_db=${bandpass_slope_db},
        interference=${interference},
        lost_fraction=${lost_fraction},
        dead_inputs=${dead_inputs},
        level=${level},
        seed=${seed},
        start_time=${start_time} or None,
    )

documentation: |-
  Makes the complex int8 voltages that the array would receive from point sources, with receiver noise and chosen faults. The same seed gives the same voltages.

  Sources: a list of dict(flux=, l=, m=), where l is east and m is north of the zenith. A sky file (CSV) takes its place.
  Real time: release samples no faster than the sample rate, so that no Throttle is needed.
  Interference: a list of 'narrow', 'broad' and 'intermittent'.
  Dead inputs: a list of input numbers or antenna names.
  Start time: empty is 2025-01-01T00:00:00.

  Set the Array block to Simulation, or to an array file, for dumps that can be imaged.

file_format: 1
