"""Arm's licence for its simulators. Only the user can accept it, and so a manifest cannot."""

import os
from collections.abc import Sequence

from orchestrator import progress
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.presets import switch

IMAGE = "fvp"  # The one that holds what the licence covers.
# Both are Arm's own names.
FLAG = "--i-agree-to-the-contained-eula"
VARIABLE = "ARM_FVP_INSTALL_I_AGREE_TO_THE_CONTAINED_EULA"

REFUSAL = "Arm's licence for the Corstone FVP has not been accepted"
REMEDY = f"Read it, then pass {FLAG} or set {VARIABLE}=True. Targets vela and tosa-reference need none."


def is_accepted(by_flag: bool) -> bool:
    return by_flag or bool(switch(os.environ.get(VARIABLE, "").strip()))


def permitted(recipes: Sequence[Recipe], by_flag: bool) -> list[Recipe]:
    """Without the image whose licence has not been accepted. The user is told of that."""
    kept = [recipe for recipe in recipes if recipe.name != IMAGE or is_accepted(by_flag)]
    if len(kept) < len(recipes):
        progress.notice(f"The FVP's image is left out: {REFUSAL}. {REMEDY}")
    return kept
