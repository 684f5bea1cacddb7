from tests.nn.conftest import mode

__all__ = ["mode"]
