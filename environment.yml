# The programs that pip cannot install. `make env` adds the Python packages.
name: flowdc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - ndcctools=7.16.4
  - minio-server
  - nginx
  - openssh
  - openssl
  - rclone
