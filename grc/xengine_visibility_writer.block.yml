id: xengine_visibility_writer
label: Visibility File Sink
category: '[X-Engine]'
flags: [python]

parameters:
- id: path
  label: File
  dtype: file_save
  default: visibilities.npz
- id: overwrite
  label: Overwrite
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part
- id: rotate_seconds
  label: 'New file every (s, 0: never)'
  category: Advanced
  dtype: real
  default: '0'
  hide: part
- id: rotate_bytes
  label: 'New file every (bytes, 0: never)'
  category: Advanced
  dtype: int
  default: '0'
  hide: part

inputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ "The name ends in .npz, .uvh5, .ms or .uvfits" and (path.lower().rstrip('/').endswith(('.npz', '.uvh5', '.ms', '.uvfits'))) }
- ${ rotate_seconds >= 0 }
- ${ rotate_bytes >= 0 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.VisibilityWriter(
        ${path},
        overwrite=${overwrite},
        rotate_seconds=${rotate_seconds} or None,
        rotate_bytes=${rotate_bytes} or None,
    )

documentation: |-
  Writes dumps in the format that the file's name ends with: .npz, .uvh5, .ms or .uvfits.

  Any dump fits .npz. The others need the array's site, positions and frequencies, and the time.

  New file every: write NAME_0000, NAME_0001 and so on, each of about this length or size.

file_format: 1
