"""The primitives. Each has a form for CPU threads, and one for a whole batch on any device."""
