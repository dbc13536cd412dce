"""The TFDS builders of the four tasks of Compositional Attention Networks."""

from data_builders.can.code import Code
from data_builders.can.molecules import Molecules
from data_builders.can.scan import Scan
from data_builders.can.summaries import Summaries

__all__ = ["Code", "Molecules", "Scan", "Summaries"]
