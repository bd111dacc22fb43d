# A federated client's data, as in Flotilla's client_config.yaml. Read by ClientData.from_config.
dataset_config:
  datasets_dir_path: flowdc-federated/client-00
