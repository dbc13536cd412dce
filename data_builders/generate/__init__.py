"""A generator of RAVEN, I-RAVEN and RAVEN-FAIR problems."""

from data_builders.generate.drawing import draw
from data_builders.generate.problems import RavenGenerator

__all__ = ["RavenGenerator", "draw"]
