import zipfile

import torch

from relumen.io.weights import load_weights, save_weights


def test_weights_saved_on_a_gpu_load_on_a_cpu(tmp_path):
    saved = torch.nn.Linear(2, 2)
    save_weights(saved, tmp_path / "cpu.pt")
    with (
        zipfile.ZipFile(tmp_path / "cpu.pt") as source,
        zipfile.ZipFile(tmp_path / "gpu.pt", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7"))
    assert b"cuda:7" in (tmp_path / "gpu.pt").read_bytes()
    loaded = torch.nn.Linear(2, 2)
    load_weights(loaded, tmp_path / "gpu.pt")
    assert torch.equal(loaded.weight, saved.weight)
