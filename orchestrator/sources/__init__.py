"""ExecuTorch from git: revisions to commits, one bare mirror, and what a commit's own files say."""
