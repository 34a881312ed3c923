import pytest

from cplvid.core.errors import UserError
from cplvid.records.scores import SCORES, Cell, append_row, read_table, write_table


def test_no_row_is_added_to_a_matrix_that_has_lost_a_column(tmp_path):
    row = {"oak": Cell({"clips": 1, "psnr": 20.0, "ssim": 0.5})}
    append_row(tmp_path, "oak", row)
    write_table(read_table(path := tmp_path / SCORES).drop(columns="ssim"), path)
    before = path.read_bytes()
    with pytest.raises(UserError, match="lost its columns"):
        append_row(tmp_path, "ice", row)
    assert path.read_bytes() == before
