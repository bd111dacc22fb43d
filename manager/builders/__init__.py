"""Building a manifest from a source's own metadata files, with SQL, in bounded memory."""
