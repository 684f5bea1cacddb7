import math

import pytest

from benchmarks.harness import OURS, Disagreement, race, require_agreement


@pytest.mark.parametrize("theirs", [[1.0, 2.001], [1.0, math.nan], [[1.0, 2.0]]])
def test_a_peer_with_another_result_is_not_timed(theirs):
    require_agreement({OURS: [1.0, 2.0], "peer": [1.0, 2.0001]})
    with pytest.raises(Disagreement, match="peer"):
        race({OURS: lambda: [1.0, 2.0], "peer": lambda: theirs}, rounds=1)
