# GBIF asks for one connection to its image API. The limit holds over all workers together.
max_connections:
  api.gbif.org: 1
timeout: 60s
