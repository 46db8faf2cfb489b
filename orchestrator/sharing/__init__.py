"""What `verify`, `images` and `bundle` check or pass on."""
