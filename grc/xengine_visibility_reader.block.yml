id: xengine_visibility_reader
label: Visibility File Source
category: '[X-Engine]'
flags: [python, throttle]

parameters:
- id: path
  label: File
  dtype: file_open

outputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ "Choose a file" and (path) }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.VisibilityReader(${path})

documentation: |-
  Replays the dumps of a visibility file as fast as they are taken, and then ends the flowgraph.

  File: a .npz that this module wrote, or any telescope's .uvh5.

file_format: 1
