"""The back ends, a folder each, and what they share: instructions on buffers, schedules, and the cache of code."""
