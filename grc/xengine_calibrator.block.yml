id: xengine_calibrator
label: Calibrator
category: '[X-Engine]'
flags: [python]

parameters:
- id: sky
  label: Sky file
  dtype: file_open
  hide: ${ 'none' if sky else 'part' }
- id: sources
  label: Sources
  dtype: raw
  default: '[]'
  hide: ${ 'part' if not sky else 'all' }
- id: solution_dumps
  label: Dumps per solution
  dtype: int
  default: '1'
  hide: ${ 'none' if not gains else 'all' }
- id: solution_channels
  label: Channels per solution
  dtype: int
  default: '1'
  hide: ${ 'none' if not gains else 'all' }
- id: save_gains
  label: Save gains to
  dtype: file_save
  hide: ${ 'none' if save_gains else 'part' }
- id: overwrite
  label: Overwrite
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: ${ 'part' if save_gains else 'all' }
- id: gains
  label: Apply gains from
  dtype: file_open
  hide: ${ 'none' if gains else 'part' }
- id: reference
  label: Reference antenna
  category: Advanced
  dtype: string
  hide: part
- id: min_baseline_wavelengths
  label: Shortest baseline (wavelengths)
  category: Advanced
  dtype: real
  default: '0'
  hide: part
- id: min_snr
  label: Least gain signal-to-noise
  category: Advanced
  dtype: real
  default: '2'
  hide: part
- id: warm_start
  label: Start from the last solution
  category: Advanced
  dtype: bool
  default: 'True'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part
- id: apply
  label: Apply the solutions
  category: Advanced
  dtype: bool
  default: 'True'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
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
- id: gains
  domain: message
  optional: true

asserts:
- ${ "Given gains are only applied, so clear the sky and the file to save" and (not gains or (apply and not (sky or sources or save_gains))) }
- ${ "One solution for all dumps cannot be applied as they pass" and (solution_dumps > 0 or (solution_dumps == 0 and not apply)) }
- ${ solution_channels >= 0 }
- ${ min_baseline_wavelengths >= 0 }
- ${ min_snr >= 0 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.Calibrator(
        sky=${sky} or ${sources} or None,
        solution_dumps=${solution_dumps},
        solution_channels=${solution_channels},
        save_gains=${save_gains} or None,
        overwrite=${overwrite},
        gains=${gains} or None,
        reference=${reference} or None,
        min_baseline_wavelengths=${min_baseline_wavelengths},
        min_snr=${min_snr},
        warm_start=${warm_start},
        apply=${apply},
        device='${device}',
    )

documentation: |-
  Solves for each input's complex gain against a model of the sky, and divides it out. Baselines whose gains are unknown are flagged.

  Sky file (CSV) or Sources (a list of dict(flux=, l=, m=)): the model. With neither, it is a unit source at the phase centre.
  Dumps per solution: also how many are held back. 0 is all, when not applying.
  Channels per solution: 0 is the whole band.
  Save gains to: a .calh5 file that receives every solution.
  Apply gains from: a .calh5 file to use in place of solving.
  Reference antenna: its phase is zero. Empty takes the first good one.

  The gains port sends each solution to the control port of another Calibrator, or of a Correlator that forms beams.

file_format: 1
