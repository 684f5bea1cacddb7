import pytest

from tests.frontend.random_programs import check


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_does_what_python_does(seed):
    check(seed)
