"""What the user asked for: the manifest, its cells and its presets."""
