"""MindSpore's `log` module, usually imported as logger. It writes to the standard logger "graphcell"."""

import logging

__all__ = ["critical", "debug", "error", "info", "warning"]

_logger = logging.getLogger("graphcell")
debug, info, warning = _logger.debug, _logger.info, _logger.warning
error, critical = _logger.error, _logger.critical
