import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuseg.files.writers import output_suffix
from gpuseg.runs.plan import Plan


def entries(found, output="/out", ignores_case=False, shard=None):
    with closing(Plan(found, output, output_suffix)) as plan:
        plan.settle(ignores_case, shard)
        return list(plan)


@pytest.mark.parametrize(
    ("found", "names"),
    [
        ([("/in/a.jpg", 1), ("/in/sub/a.jpg", 2), ("/in/v1.2.jpg", 1)], ["a", "sub/a", "v1.2"]),
        ([("/in/a.jpg", 1), ("/in/a.tif", 1), ("/in/b.jpg", 1)], ["a.jpg", "a.tif", "b"]),
        ([("/in/a.jpg", 1), ("/in/a.png", 1), ("/in/a.jpg.png", 1)], ["a.jpg", "a.png", "a.jpg.png"]),
        ([("/p1/ct/scan.png", 1), ("/p2/ct/scan.png", 1)], ["p1/ct/scan", "p2/ct/scan"]),
        ([("/in/a.jpg", 1), ("/in/a.jpg", 1)], ["a"]),
        ([("/in/a.jpg", 1), ("/in/overlay/a.jpg", 2)], ["a", "in/overlay/a"]),
        ([("/in/a.jpg", 1), ("/in/table/a.jpg", 2)], ["a", "table/a"]),
        ([("/out/a.png", 1), ("/out/b.jpg", 1)], ["a.png", "b"]),
        ([("/in/A.jpg", 1), ("/in/a.png", 1)], ["A", "a"]),
    ],
)
def test_names(found, names):
    assert [entry.name for entry in entries(found)] == names


def test_names_in_a_folder_that_ignores_case():
    found = [("/in/A.jpg", 1), ("/in/a.png", 1), ("/in/B.jpg", 1), ("/in/b.jpg", 1)]
    settled = entries(found, ignores_case=True)
    assert [entry.name for entry in settled[:2]] == ["A.jpg", "a.png"]
    assert [entry.clashes for entry in settled] == [False, False, True, True]


def test_a_name_that_is_not_utf8_survives():
    source = os.fsdecode(b"/in/caf\xe9.jpg")
    assert entries([(source, 1)])[0][:2] == (source, source[4:-4])


_files = st.builds(
    lambda root, folders, name: ("/".join(["", root, *folders, name]), len(folders) + 1),
    st.sampled_from(["in", "more", "out"]),
    st.lists(st.sampled_from(["in", "overlay", "a"]), max_size=2),
    st.sampled_from(["a.jpg", "a.png", "a.tif", "a.jpg.png", "a.png.png", "b.png"]),
)


@settings(max_examples=150)
@given(st.lists(_files, min_size=1, max_size=12))
def test_no_two_outputs_share_a_path(found):
    settled = entries(found)
    assert sorted(entry.source for entry in settled) == sorted({source for source, _ in found})
    assert not any(entry.clashes for entry in settled)
    with closing(Plan([], "/out", output_suffix)) as plan:
        paths = [plan.output_path(kind, entry) for entry in settled for kind in ("labels", "overlay")]
    assert len(set(paths)) == len(paths)


@pytest.mark.parametrize("first", [0, 1])
def test_shards_part_the_inputs_evenly_counted_from_0_or_1(first):
    found = [(f"/in/{index}.jpg", 1) for index in range(600)]
    shares = [entries(found, shard=(first + index, 3)) for index in range(3)]
    assert sorted(entry for share in shares for entry in share) == sorted(entries(found))
    assert all(160 < len(share) < 240 for share in shares)
    assert set(entries(found[7:], shard=(first, 3))) <= set(shares[0])
