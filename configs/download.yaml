# flowdc download MANIFEST -o OUT --config configs/download.yaml
# Any flag can be a key here. Flags on the command line win.
chunk_size: 10000
timeout: 15s
max_bytes: 50MB
dedupe: true
