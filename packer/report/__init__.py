"""One self-contained web page about a pack."""
