"""Running nets: the workspace, its steps and their plans."""

from opgraph.runtime.profile import Profile
from opgraph.runtime.step import Step
from opgraph.runtime.workspace import Workspace
