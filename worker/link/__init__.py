"""Our own link, which all hosts and all processes of a machine share.

`controller`, `window`, `flows` and `dials` decide, and have no clock and no I/O.
"""
