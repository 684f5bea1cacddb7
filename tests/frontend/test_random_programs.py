import pytest

from tests.frontend.random_programs import check


# The large seeds give programs with rare kinds of aliasing.
@pytest.mark.parametrize("seed", [*range(40), 579, 1878, 2237, 3442])
def test_a_random_program_does_what_python_does(seed):
    check(seed)
