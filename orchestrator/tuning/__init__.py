"""What `tune` decides: which exports to try, what each one showed, and which is best. It executes nothing."""
