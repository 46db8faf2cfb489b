"""Work outside containers: which devices are there, and the timings and builds done on them."""
