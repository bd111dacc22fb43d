"""Computing columns from stored samples."""
