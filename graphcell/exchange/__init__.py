"""Hands networks and tensors to other tools, and to people.

A network and sample inputs go in. An ONNX file comes out of `export`, and a table out of `summary`.
"""

from graphcell.exchange.exporting import export
from graphcell.exchange.onnx.scope import ExportError
from graphcell.exchange.summaries import Summary, summary
from graphcell.tensor.dlpack import from_dlpack

__all__ = ["ExportError", "Summary", "export", "from_dlpack", "summary"]
