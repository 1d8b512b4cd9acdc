"""The policies, by name."""

from submitter.energy.frontier import Frontier
from submitter.energy.policy import Default, PolicyMaker
from submitter.energy.zeus import Zeus

POLICIES: dict[str, PolicyMaker] = {"default": Default, "zeus": Zeus, "frontier": Frontier}
