# A web-scale caption dataset: many hosts, many of them dead, and images resized on the workers.
timeout: 10s
retries: 2
max_bytes: 20MB
image_size: 256
min_image_size: 64
max_aspect_ratio: 4
