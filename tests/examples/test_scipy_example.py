from examples import scipy_in_a_cell


def test_a_cell_with_scipy_inside_learns(capsys):
    assert scipy_in_a_cell.main() > 0.95
    assert "2 native segments" in capsys.readouterr().out
