"""Something to download without the internet: generated pictures and texts on loopback hosts."""
