"""Programs that a Dockerfile runs. Each stands alone, and is part of its image's key."""
