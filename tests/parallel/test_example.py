"""The example is a test file, so its tests are collected here."""

from examples.test_strategy import *  # noqa: F403
