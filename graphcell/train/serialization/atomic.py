from graphcell.atomic import replacing

__all__ = ["replacing"]
