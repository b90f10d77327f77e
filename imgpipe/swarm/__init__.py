"""Particle swarms: PSO, APSO and ALC-PSO."""

from imgpipe.swarm.search import Minimum, minimize
from imgpipe.swarm.state import METHODS, Swarms

__all__ = ["METHODS", "Minimum", "Swarms", "minimize"]
