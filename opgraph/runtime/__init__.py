"""Running nets: the workspace, and the passes that turn operators into a plan."""

from opgraph.runtime.profile import Profile
from opgraph.runtime.step import Step
from opgraph.runtime.workspace import Workspace

__all__ = ["Profile", "Step", "Workspace"]
