# The server's validation data, as in Flotilla's server_config.yaml. Read by ServerData.from_config.
validation_data_dir_path: flowdc-federated/server
