"""Arm's licence for its simulators. Only the user can accept it, and so a manifest cannot."""

import os

from orchestrator.manifest.presets import switch

# Both are Arm's own names.
FLAG = "--i-agree-to-the-contained-eula"
VARIABLE = "ARM_FVP_INSTALL_I_AGREE_TO_THE_CONTAINED_EULA"

REFUSAL = "Arm's licence for the Corstone FVP has not been accepted"
REMEDY = f"Read it, then pass {FLAG} or set {VARIABLE}=True. Targets vela and tosa-reference need none."


def is_accepted(by_flag: bool) -> bool:
    return by_flag or bool(switch(os.environ.get(VARIABLE, "").strip()))
