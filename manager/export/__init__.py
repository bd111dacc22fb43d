"""`flowdc export`: a new dataset from a stored one, without a request.

    source ─▶ arrangement ─▶ partitions ─▶ copy tasks, or a writer for another format

Where pixels change, their sizes and which of them survive are known only afterwards. Such an export
first copies into a staging dataset, and then arranges that.

`stored.py` opens an export that has been written, and `takedown.py` takes samples out of it. Each
format's module has its writer, and the class that reads and rewrites its files.
"""
