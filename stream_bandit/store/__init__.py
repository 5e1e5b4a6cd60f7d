"""Redis: what is kept, under which keys, and how writes are guarded."""
