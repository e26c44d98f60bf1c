id: xengine_zmq_source
label: ZeroMQ Visibility Source
category: '[X-Engine]'
flags: [python, throttle]

parameters:
- id: endpoints
  label: Endpoints
  dtype: string
  default: tcp://127.0.0.1:5555
- id: follow
  label: Follow restarts
  dtype: bool
  default: 'False'
  options: ['True', 'False']
  option_labels: ['Yes', 'No']
  hide: part
- id: timeout_seconds
  label: 'Timeout (s, 0: none)'
  category: Advanced
  dtype: real
  default: '0'
  hide: part
- id: deadline_seconds
  label: Wait for a sub-band (s)
  category: Advanced
  dtype: real
  default: '5'
  hide: part
- id: keys
  label: Keys folder
  category: Advanced
  dtype: dir_select
  hide: part

outputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ "Give an endpoint" and (endpoints) }
- ${ timeout_seconds >= 0 }
- ${ deadline_seconds > 0 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.ZmqSource(
        ${endpoints},
        follow=${follow},
        timeout_seconds=${timeout_seconds} or None,
        deadline_seconds=${deadline_seconds},
        keys=${keys} or None,
    )

documentation: |-
  Receives dumps from a ZeroMQ Visibility Sink, or from a command's --publish, until that run ends.

  Endpoints: one, or several with commas between them, whose sub-bands are joined by dump time. A sub-band that comes too late is flagged.
  Follow restarts: carry on with the publisher's next run.
  Timeout: fail after this long with no dump.
  Keys folder: made by `xengine keys`, where the publisher has keys.

file_format: 1
