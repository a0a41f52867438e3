"""Nets, and the tools that work on a whole one."""

from opgraph.net.differentiation import differentiate
from opgraph.net.net import Net
