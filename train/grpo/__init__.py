"""HPD-Parsing's third stage: reinforcement learning, with each reward credited to the branch responsible.

The paper names the rewards, but neither their formulas nor its algorithm. GRPO and the formulas are ours.
"""

from train.grpo.objective import Grpo

__all__ = ["Grpo"]
