"""The one template of a bundle's configs, a short recipe for each built-in bundle, and the planner of new ones.

``python -m common.recipes`` writes the built-in bundles' configs again.
"""

from common.recipes import barrett, covid19_ct, fundus_cup_disc, polyp, prostate_mri
from common.recipes.held_out import plan_without_held_out

__all__ = ["BUILT_IN", "plan_without_held_out"]

BUILT_IN = {module.RECIPE.name: module.RECIPE for module in (barrett, covid19_ct, fundus_cup_disc, polyp, prostate_mri)}
