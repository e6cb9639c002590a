"""Columns of a planes table that are not in its specification."""

import pytest

from relumen import RelumenError
from relumen.io.flow.planes import Plane, read_planes


def read_with_columns(directory, header, cells):
    path = directory / "planes.csv"
    path.write_text(f"plane,x_mm,y_mm,z_mm,{header}\nA,1,2,3,{cells}\n")
    return read_planes(path, ["case7"])


def test_short_names_of_the_normal_are_read(tmp_path):
    assert read_with_columns(tmp_path, "nx,NY,nz", "0,0,-1") == [Plane("A", (1, 2, 3), (0, 0, -1))]


def test_annotations_are_ignored(tmp_path):
    planes = read_with_columns(tmp_path, "note,id,area_mm2", "checked,1,20")
    assert planes == [Plane("A", (1, 2, 3))]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("patient", "other"),
        ("subject_id", "other"),
        ("who", "Case7"),
        ("dir_x,dir_y,dir_z", "0,0,5"),
        ("normal", "0 0 1"),
        ("a,b,c", "0,0,-1"),
    ],
)
def test_misnamed_column_is_rejected(tmp_path, header, cells):
    with pytest.raises(RelumenError, match=f"planes.csv: unknown column '{header.split(',')[0]}'"):
        read_with_columns(tmp_path, header, cells)
