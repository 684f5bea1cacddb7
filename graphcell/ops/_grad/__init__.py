"""MindSpore's import path for registering gradients."""
