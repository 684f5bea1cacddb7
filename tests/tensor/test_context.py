import pytest

import graphcell as gc
from graphcell import context


def test_settings_change_together_or_not_at_all(tmp_path):
    with pytest.raises(ValueError, match="no context setting 'colour'"):
        gc.set_context(max_call_depth=5, colour="red")
    assert gc.get_context("max_call_depth") == 1000
    gc.set_device("CPU", None)
    gc.set_context(save_graphs_path=tmp_path, jit_config={"jit_level": "O0"})
    found = gc.get_context("save_graphs_path")
    gc.set_context(save_graphs_path=".", jit_config={})
    assert found == str(tmp_path)


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({"mode": 2}, ValueError),
        ({"mode": True}, TypeError),
        ({"device_target": "Ascend"}, ValueError),
        ({"device_id": -1}, ValueError),
        ({"max_device_memory": "2MB"}, ValueError),
        ({"max_call_depth": 0}, ValueError),
        ({"strict": 1}, TypeError),
    ],
)
def test_a_bad_setting_is_named(setting, error):
    with pytest.raises(error, match=next(iter(setting))):
        gc.set_context(**setting)


def test_every_setting_is_documented():
    assert [key for key in context._DEFAULTS if f"`{key}`" not in gc.set_context.__doc__] == []
