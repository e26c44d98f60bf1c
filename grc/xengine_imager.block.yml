id: xengine_imager
label: Imager
category: '[X-Engine]'
flags: [python]

parameters:
- id: path
  label: Picture
  dtype: file_save
  default: sky.png
- id: dumps_per_image
  label: 'Dumps per image (0: all)'
  dtype: int
  default: '0'
  hide: ${ 'none' if dumps_per_image else 'part' }
- id: field_deg
  label: 'Field (degrees, 0: auto)'
  dtype: real
  default: '0'
  hide: part
- id: size
  label: 'Size (pixels, 0: auto)'
  category: Advanced
  dtype: int
  default: '0'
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

asserts:
- ${ "The name ends in .png" and (path.lower().endswith('.png')) }
- ${ dumps_per_image >= 0 }
- ${ 0 <= field_deg <= 180 }
- ${ size == 0 or 8 <= size <= 2048 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.Imager(
        ${path},
        dumps_per_image=${dumps_per_image} or None,
        field_deg=${field_deg} or None,
        size=${size} or None,
        device='${device}',
    )

documentation: |-
  Writes a quick-look image of the sky as a PNG, replacing any of that name. The dumps must carry antenna positions and frequencies.

  Dumps per image: renew the picture after this many; 0 makes one of them all, at the end.
  Field: auto is the whole sky or, when tracking, as much as the pixels resolve.

  It images every dump, and the flowgraph waits for it. For a live view use the Monitor.

file_format: 1
