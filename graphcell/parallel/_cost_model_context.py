"""MindSpore's import path for the settings of its cost model."""

from graphcell.parallel.algorithm import cost_model

set_cost_model_context = cost_model.set
get_cost_model_context = cost_model.get
reset_cost_model_context = cost_model.reset
