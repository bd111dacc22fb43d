"""One self-contained page that shows what a download did, or has done so far."""
