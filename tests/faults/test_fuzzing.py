"""Each of the package's parsers returns or raises `RelumenError`, on 10,000 corrupted inputs."""

import random
import re
from collections import Counter

import numpy as np
import pytest

from relumen import RelumenError
from relumen.data.sinogram import Scanner, Segment, Sinogram
from relumen.io.data_list import read_data_list
from relumen.io.flow.planes import read_planes
from relumen.io.interfile import read_interfile, write_interfile
from relumen.io.raw.cfl import read_cfl, write_cfl
from relumen.mrpet.inference.case_json import read_case_json

REPLACEMENTS = [
    *b"0 -1 1 2 3 1.5 1e-29 1e29 1e400 nan inf 9999 4294967296 null true".split(),
    *b".. / \\ { } [ ] , ; := #".split(),
    *(b"", b" ", b'"', b"\n", b"\r", b"\t", b"\0", b"\xff", "٣²".encode()),
    *(b"9" * 400, b"9" * 5000, b"[" * 2000, b"a" * 300),
]


def write_cfl_sample(directory):
    write_cfl(directory / "a.cfl", np.ones((2, 3, 2, 1), np.complex64))
    return directory / "a.hdr", lambda _: read_cfl(directory / "a.cfl")


def write_interfile_sample(directory):
    segments = (Segment(1, -1, -1), Segment(2, 0, 0), Segment(1, 1, 1))
    scanner = Scanner(2, 16, 100.0, 4.0, 20.0, None, 4, 8, segments)
    write_interfile(
        directory / "a.hs", Sinogram(np.ones((2, *scanner.shape)), scanner, (-1, -1, -1))
    )
    return directory / "a.hs", read_interfile


def write_data_list_sample(directory):
    (directory / "a.csv").write_text('case,path\na,"s 1/a.nii"\nb,s2/b.nii\n')
    return directory / "a.csv", read_data_list


def write_planes_sample(directory):
    header = "plane,x_mm,y_mm,z_mm,normal_x,normal_y,normal_z"
    (directory / "a.csv").write_text(f"{header}\nICA,1.5,-2,30,0,0,1\nMCA,4,5,6,,,\n")
    return directory / "a.csv", read_planes


def write_case_json_sample(directory):
    affine = np.eye(4).tolist()
    text = f'{{"spacing_mm": [1, 2, 3], "mr_affine": {affine}, "frame_durations_s": [5, 9]}}'
    (directory / "case.json").write_text(text)
    return directory / "case.json", read_case_json


def corrupt_tokens(tokens, numeric_indices, rng):
    tokens = list(tokens)
    for _ in range(rng.randint(1, 3)):
        index = rng.choice(numeric_indices) if rng.random() < 0.5 else rng.randrange(len(tokens))
        replacement = rng.choice(
            [rng.choice(REPLACEMENTS)] * 2 + [rng.choice(tokens), rng.randbytes(2)]
        )
        tokens[index] = replacement + tokens[index] * (rng.random() < 0.2)
    return b"".join(tokens[: rng.randrange(len(tokens)) if rng.random() < 0.05 else None])


@pytest.mark.parametrize(
    "write_sample",
    [
        write_cfl_sample,
        write_interfile_sample,
        write_data_list_sample,
        write_planes_sample,
        write_case_json_sample,
    ],
)
def test_corrupt_input_is_parsed_or_raises_relumen_error(tmp_path, write_sample):
    path, read = write_sample(tmp_path)
    rng = random.Random(0)
    outcomes = Counter()
    tokens = re.findall(rb"[\w.]+|.", path.read_bytes(), re.DOTALL)
    numeric_indices = [index for index, token in enumerate(tokens) if re.search(rb"\d", token)]
    with path.open("r+b", buffering=0) as file:
        for _ in range(10_000):
            file.seek(0)
            file.write(corrupt_tokens(tokens, numeric_indices, rng))
            file.truncate()
            try:
                read(path)
            except RelumenError as error:
                assert str(tmp_path) in str(error)
                outcomes["rejected"] += 1
            else:
                outcomes["read"] += 1
    assert min(outcomes["rejected"], outcomes["read"]) > 100
