"""The TFDS builders of the four tasks of Compositional Attention Networks."""

from data_builders.can.corpora import Code, Summaries
from data_builders.can.molecules import Molecules
from data_builders.can.scan import Scan

__all__ = ["Code", "Molecules", "Scan", "Summaries"]
