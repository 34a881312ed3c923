"""Action files, as people save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cplvid.core.errors import UnusableFile
from cplvid.ingest import limits
from cplvid.ingest.actions.files import read_actions
from cplvid.ingest.actions.tables import parse_table

ACTIONS = np.array([[0.5, -1], [1e-4, 2], [0, 1]], np.float32)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savetxt(path, ACTIONS),
        lambda path: np.savetxt(path, ACTIONS, delimiter=",", header="dx,dy"),
        lambda path: np.savetxt(path, np.c_[:3, ACTIONS], delimiter=",", header="t,dx,dy"),
        lambda path: pd.DataFrame(ACTIONS).to_csv(path),
        lambda path: pd.DataFrame(ACTIONS).to_csv(path, index=False),
        lambda path: pd.DataFrame(ACTIONS, columns=["dx", "dy"]).to_csv(path, index_label="Frame"),
        lambda path: path.write_text('"dx";"dy";\r\n0,5;-1;\r\n1,00E-04;2;\r\n0;1;\r\n;;\r\n', "utf-8-sig"),
    ],
)
def test_ordinary_tables_give_the_same_actions(tmp_path, save):
    save(path := tmp_path / "actions.csv")
    np.testing.assert_array_equal(read_actions(path), ACTIONS)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\r\ndx;dy\r\n0,5;-1\r\n0,0001;2\r\n0;1\r\n",
        '\ufeff"sep=:"\n0.5:-1\n1e-4:2\n0:1',
        "dx|dy\n0.5|\N{MINUS SIGN}1\n1e-4|2\n0|TRUE",
        "Robot log,,\nExported today\n,,\ntime,dx,dy\n[s],[m],m/s\n0,0.5,-1\n1,1e-4,2\n2,0,1",
        "dx,dy\n-,-\n0.5,-1\n1e-4,2\n0,1",
        "t;dx;dy\n\N{EN DASH};\N{EM DASH};--\n0;0.5;-1\n1;1e-4;2\n2;0;1",
        "Details,Values,\nnote,dx,dy\na,0.5,-1\nb,1e-4,2\nc,0,1",
        "Clock,Arm\ntime,dx,dy\ns,-,-\n0,0.5,-1\n1,1e-4,2\n2,0,1",
        "Rate,30,\n,,\nlog,arm,arm\nframe,dx,dy\n0,0.5,-1\n1,1e-4,2\n2,0,1",
        ",left,,\nframe,dx,time,dy\n0,0.5,7,-1\n1,1e-4,8,2\n2,0,9,1",
        '"dx","dy"\n"0.5","-1"\n"1e-4","2"\n"0","1"',
        "# a remark on the log\n# timestamp dx dy\n7 0.5 -1\n8 1e-4 2\n9 0 1",
        "2026-01-01 10:00:00.1,0.5,-1,a.png\n2026-01-01 10:00:00.2,1e-4,2,b.png\n2026-01-02,0,1,c.png",
        'dx,note,dy,spare\n0.5,"a;b",-1,\n1e-4,"c;\nd",2,\n0,"e;f",1,',
        't,action\n0,"[0.5, -1]"\n1,"[1e-4, 2]"\n2,"[0, 1]"',
        "[ 0.5 -1. ]\n[1.e-04 2.e+00]\n[0. 1.]",
        "[0.5, -1]\n[1e-4, 2]\n[0, 1]",
        "time,0,1\n0,0.5,-1\n1,1e-4,2\n2,0,1",
        "# dx dy timestamp\n0.5 -1 7\n1e-4 2 8\n0 1 9",
        "   0.5000   -1.0000\n   0.0001    2.0000\n   0.0000    1.0000",
    ],
)
def test_other_ways_to_save_a_table_give_the_same_actions(tmp_path, text):
    (path := tmp_path / "actions.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_actions(path), ACTIONS)


def test_the_fields_of_an_array_are_a_header(tmp_path):
    named = np.zeros(3, [("when", "M8[s]"), ("action", "f4", 2), ("frame", "i8")])
    named["action"] = ACTIONS
    np.save(path := tmp_path / "a.npy", named)
    np.testing.assert_array_equal(read_actions(path), ACTIONS)


def test_whole_numbers_that_look_like_a_header_are_an_action(tmp_path):
    (path := tmp_path / "a.csv").write_text("0,1\n0.5,0\n")
    assert read_actions(path).tolist() == [[0, 1], [0.5, 0]]
    np.save(path := tmp_path / "a.npy", np.arange(3))
    assert read_actions(path).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"dx,dy\n", "steps x numbers"),
        (b"1,2\n3,\n4,5\n", "line 2 has ''"),
        (b"1,2\n,\n4,5\n", "line 2 has ''"),
        (b"0\n0.5\n0.2\n", "line 1 may be an action"),
        (b"1,2\n#DIV/0!,3\n4,5\n", "line 2 has '#DIV/0!'"),
        (b"1,left\n3,4\n", "line 1 has 'left'"),
        (b"a,b\n1,50%\n3,60%\n", "line 2 has '50%'"),
        (b"0,5 1,0\n0,2 2,0\n", "line 1 has '5 1'"),
        (b"a;b\n1,234;1\n0.5;1\n", "line 2 has '1,234'"),
        (b"dx,dy\n#N/A,#N/A\n1,2\n", "line 2 has '#N/A'"),
        (b"dx,dy\n1,2\n-,-\n1,2\n", "line 3 has '-'"),
        (b"dx,dy\nleft,up\n1,2\n", "line 2 has 'left'"),
        (b"a,a\nNA,NA\n1,2\n", "line 2 has 'NA'"),
        (b"time,key\n0,left\n1,right\n", "only time, index or text"),
        (b"1,2\n3,4,5\n", "line 2 has 3 cells"),
        (b"dx\n0,5\n1,2\n", "line 2 has 2 cells"),
        (b'"dx" "dy"\n"1" 0.5 -1\n"2" 0 1', "line 2 has 3 cells"),
        (b"1,2\n# 3,4\n5,6\n", "line 2 has '# 3'"),
        (b"dx,note\n1,a\n2,b;c\n", "split at ';'"),
        (b"1,2\n3,nan\n", "step 1 is not a number"),
        (b"1,1e99\n", "step 0 is not a number"),
        ("1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, content, reason):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UnusableFile, match=reason):
        read_actions(path)


def test_a_pickled_cut_or_huge_array_is_refused(tmp_path, monkeypatch):
    np.save(pickled := tmp_path / "pickled.npy", np.array([{}], object))
    np.save(whole := tmp_path / "whole.npy", ACTIONS)
    (cut := tmp_path / "cut.npy").write_bytes(whole.read_bytes()[:-4])
    for path in (pickled, cut):
        with pytest.raises(UnusableFile, match="no table of actions"):
            read_actions(path)
    monkeypatch.setattr(limits, "MEMBER_BYTES", 10)
    with pytest.raises(UnusableFile, match="limit"):
        read_actions(whole)


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e6, 1e6)),
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_any_table_reads_back_in_any_dialect(table, delimiter, line_end, header, decimal_comma):
    mark = "," if decimal_comma and delimiter in ";\t" and table.shape[1] > 1 else "."
    rows = [[repr(value).replace(".", mark) for value in row] for row in table.tolist()]
    rows = [[f"a{place}" for place in range(table.shape[1])]] * header + rows
    columns = parse_table(line_end.join(map(delimiter.join, rows)) + line_end)
    assert [column.values.tolist() for column in columns] == table.T.tolist()


@given(st.text('01.,;e-x"# \t\n'))
def test_any_text_is_a_rectangle_or_a_message(text):
    try:
        columns = parse_table(text)
    except ValueError as error:
        assert str(error).startswith(("line ", "it is empty", "it should be"))
    else:
        assert len({len(one.values) for one in columns if one.values is not None}) <= 1
