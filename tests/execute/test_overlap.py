from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from gpuseg.execute.overlap import Stage


@given(st.lists(st.integers(0, 20)), st.integers(1, 5), st.integers(0, 40), st.booleans(), st.integers(0, 3))
def test_results_come_in_order_from_a_bounded_window(weights, length, budget, prompt, n_threads):
    taken = []

    def items():
        for weight in weights:
            taken.append(weight)
            yield weight

    results = []
    with closing(Stage(n_threads, "test")) as stage:
        for result in stage.map(str, items(), length, weigh=int, budget=budget, prompt=prompt):
            results.append(result)
            under_way = taken[len(results) :]
            assert len(under_way) <= length
            assert len(under_way) <= 2 or sum(under_way[:-1]) <= budget
    assert results == [str(weight) for weight in weights]
