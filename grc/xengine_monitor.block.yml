id: xengine_monitor
label: Monitor
category: '[X-Engine]'
flags: [python]

parameters:
- id: window
  label: Show in the window
  dtype: enum
  default: 'True'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part
- id: path
  label: Picture
  dtype: file_save
  hide: ${ 'none' if path else 'part' }
- id: baseline
  label: Baseline
  dtype: raw
  default: None
  hide: ${ 'none' if baseline else 'part' }
- id: refresh_seconds
  label: Refresh (s)
  dtype: real
  default: '1'
- id: history
  label: History (dumps)
  category: Advanced
  dtype: int
  default: '200'
  hide: part
- id: gui_hint
  label: GUI Hint
  dtype: gui_hint
  hide: ${ 'part' if window == 'True' else 'all' }

inputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ "Show it in the window, or name a picture" and (window == 'True' or path) }
- ${ "The picture's name ends in .png" and (not path or path.lower().endswith('.png')) }
- ${ "A baseline is a pair" and (baseline is None or (isinstance(baseline, (list, tuple)) and len(baseline) == 2)) }
- ${ refresh_seconds > 0 }
- ${ 2 <= history <= 4096 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.Monitor(
        ${path} or None,
        baseline=${baseline},
        refresh_seconds=${refresh_seconds},
        history=${history},
    )
    % if window == 'True':
    if hasattr(self, 'top_layout'):  # a flowgraph with no GUI has no window to show it in
        ${gui_hint().replace('\n', '\n    ') % f'self.{id}.widget()'}
    % endif

documentation: |-
  Shows the correlation matrix, the inputs' spectra, one baseline's fringes with their flags, and the sky.

  It draws in a process of its own, at low priority, and skips the dumps that come meanwhile, so the flowgraph never waits for it.

  Picture: a PNG that is replaced at each refresh and at the end. With No GUI this is the only output.
  Baseline: a pair of input numbers or feed names, such as (1, 0) or ('S05:x', 'S07:x'). None is the first two antennas.
  History: the dumps in the waterfall.

  The sky needs antenna positions and frequencies.

file_format: 1
