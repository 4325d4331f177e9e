import threading
import time
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.core import progress
from detector.core.files import free_name, replacing
from detector.core.parallel import open_workers
from detector.core.spreadsheet import from_cell, to_cell, write_blocks, write_csv


def test_an_interrupted_write_leaves_the_earlier_file_and_no_litter(tmp_path):
    (path := tmp_path / "model.npz").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_free_names_count_up(tmp_path):
    for _ in range(7):
        free_name(tmp_path / "a.jpg").touch(exist_ok=False)
    assert free_name(tmp_path / "a.jpg").name == "a-8.jpg"


def test_map_keeps_order_and_takes_items_only_as_needed():
    items = count()
    with open_workers(2) as workers:
        results = workers.map(str, items, ahead=4)
        assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(items) == 6


def test_light_items_run_in_this_thread_and_fail_in_their_turn():
    def work(item):
        return 1 / (3 - item), threading.get_ident()

    with open_workers(2) as workers:
        results = workers.map(work, range(5), light=lambda item: item % 2 == 1)
        here = [next(results)[1] == threading.get_ident() for _ in range(3)]
        assert here == [False, True, False]
        with pytest.raises(ZeroDivisionError):
            next(results)


@given(st.text("'=+-@a1"))
def test_a_cell_is_never_a_formula_and_reads_back(text):
    assert not to_cell(text).startswith(tuple("=+-@"))
    assert from_cell(to_cell(text)) == text


def test_a_long_step_reports_when_piped(monkeypatch, caplog):
    monkeypatch.setattr(progress, "REPORT_SECONDS", 0.001)
    with caplog.at_level("INFO", "detector"):
        for number in progress.progress(range(3), "Fitting"):
            deadline = time.monotonic() + 60
            while f"Fitting: {number} of 3" not in caplog.messages:
                assert time.monotonic() < deadline
                time.sleep(0.001)


def test_blocks_of_numbers_are_written_as_rows_are(tmp_path):
    columns, texts = [[0.1, 1e-9, 2.0], [1 / 3, 0.0, -5.5]], ('=100%s, "a"', "two\nlines")
    write_csv(
        tmp_path / "rows", [("a", "b"), *((*row, *texts) for row in zip(*columns, strict=True))]
    )
    write_blocks(tmp_path / "blocks", ("a", "b"), [(columns, texts), ([[], []], texts)])
    assert (tmp_path / "blocks").read_bytes() == (tmp_path / "rows").read_bytes()
