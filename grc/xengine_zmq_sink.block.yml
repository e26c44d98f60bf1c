id: xengine_zmq_sink
label: ZeroMQ Visibility Sink
category: '[X-Engine]'
flags: [python]

parameters:
- id: endpoint
  label: Endpoint
  dtype: string
  default: tcp://127.0.0.1:5555
- id: policy
  label: Policy
  dtype: enum
  default: replay
  options: [replay, live]
  option_labels: [Replay (waits), Live (drops)]
- id: subscribers
  label: Subscribers to wait for
  dtype: int
  default: '1'
  hide: ${ 'part' if policy == 'replay' else 'all' }
- id: queue_bytes
  label: Queue (bytes)
  category: Advanced
  dtype: int
  default: 256 * 2**20
  hide: part
- id: linger_seconds
  label: 'Linger (s, None: 20)'
  category: Advanced
  dtype: raw
  default: None
  hide: part
- id: keys
  label: Keys folder
  category: Advanced
  dtype: dir_select
  hide: part

inputs:
- label: dumps
  domain: stream
  dtype: byte
  vlen: 65536

asserts:
- ${ "Give an endpoint" and (endpoint) }
- ${ subscribers >= 1 }
- ${ queue_bytes > 0 }
- ${ linger_seconds is None or linger_seconds >= 0 }

templates:
  imports: import xengine.blocks
  make: |-
    xengine.blocks.ZmqSink(
        ${endpoint},
        policy='${policy}',
        subscribers=${subscribers},
        queue_bytes=${queue_bytes},
        linger_seconds=${linger_seconds},
        keys=${keys} or None,
    )

documentation: |-
  Publishes each dump as one ZeroMQ message, for other flowgraphs, `xengine monitor` or a few lines of pyzmq.

  Endpoint: tcp://127.0.0.1:5555 serves this machine, tcp://0.0.0.0:5555 every machine, and ipc:///tmp/dumps is a local socket.
  Policy: Replay holds the flowgraph until its subscribers have joined and have room, and loses nothing. Live never holds it, and drops, counts and logs what overflows the queue. Use Live behind any receiver that cannot wait.
  Linger: how long subscribers may take to leave after the end; None is 20 s.
  Keys folder: made by `xengine keys`, to encrypt and to admit only known clients.

file_format: 1
