"""The network: addresses, connections, bodies and the rules that hosts publish."""
