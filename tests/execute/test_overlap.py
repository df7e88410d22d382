from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from gpuseg.execute.overlap import ahead


@given(st.lists(st.integers(0, 20)), st.integers(1, 5), st.integers(0, 40), st.booleans())
def test_results_come_in_order_from_a_bounded_window(weights, length, budget, prompt):
    taken = []

    def items():
        for weight in weights:
            taken.append(weight)
            yield weight

    results = []
    with ThreadPoolExecutor(3) as pool:
        for result in ahead(str, items(), pool, length, weigh=int, budget=budget, prompt=prompt):
            results.append(result)
            under_way = taken[len(results) :]
            assert len(under_way) <= length
            assert len(under_way) <= 2 or sum(under_way[:-1]) <= budget
    assert results == [str(weight) for weight in weights]
