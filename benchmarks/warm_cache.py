"""What an empty runner takes for manifests/sme2.yaml with a warm S3 cache, as a share of what the first one took.

The first runner builds its images on an engine of its own, and fills the cache. With --images-present it finds them
on the engine that answers, which makes it quicker and the share larger.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from tests.servers import seaweedfs
from tests.support import REPO, Project, findings

GOAL = 0.05
_WARM_RUNS = 3


def share(images_present: bool = False) -> float:
    with seaweedfs() as s3, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        url, seconds, found = s3.new_cache(), [], []
        for runner in range(1 + _WARM_RUNS):
            project = Project(Path(scratch, f"project-{runner}"), Path(scratch, f"home-{runner}"), **s3.environment())
            project.environment |= {} if images_present else {"DOCKER_HOST": ""}
            shutil.copytree(REPO / "manifests", project.folder, dirs_exist_ok=True)
            started = time.monotonic()
            outcome = project.matrix("--locked", "--cache", url, manifest="sme2.yaml")
            seconds.append(time.monotonic() - started)
            found.append(findings(outcome))
            assert outcome.status == 0 and found[-1] == found[0], outcome.stderr
            if runner:
                assert not outcome.executed and not (project.home / "engine").exists()
            else:
                assert images_present != (("image", "base") in outcome.executed), "the images were not as was asked"
    cold, warm = seconds[0], statistics.median(seconds[1:])
    print(f"cold {cold:.1f} s, warm {warm:.2f} s (median of {_WARM_RUNS}): {warm / cold:.1%}, against {GOAL:.0%}")
    return warm / cold


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images-present", action="store_true")
    raise SystemExit(share(parser.parse_args().images_present) > GOAL)
