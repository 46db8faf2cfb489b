"""What `ship` hands to an app's team, and how `check` compares it with their app."""
