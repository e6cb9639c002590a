"""Simulated MR acquisitions of an analytic phantom, and writers of the scanners' files."""

import struct
from dataclasses import dataclass, field

import h5py
import ismrmrd
import numpy as np
from nibabel import affines
from scipy.spatial.transform import Rotation

NOISE = 1 << (ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1)
CALIBRATION = 1 << (ismrmrd.ACQ_IS_PARALLEL_CALIBRATION - 1)
VOXEL_MM = 4.0


def sample_phantom(lps_mm):
    """Return a smooth sphere of radius 44 mm, with a bright lesion at LPS (14, -10, 6)."""
    radii = np.linalg.norm(lps_mm, axis=-1)
    lesion_radii = np.linalg.norm(lps_mm - [14, -10, 6], axis=-1)
    return (1 - np.tanh((radii - 44) / 5)) / 2 + np.exp(-((lesion_radii / 10) ** 2))


def compute_phantom_error(volume, intensity=1.0):
    """Return the NRMSE of a volume against the phantom, which is sampled through its affine."""
    indices = np.moveaxis(np.indices(volume.shape[-3:]), 0, -1)
    expected = sample_phantom(affines.apply_affine(volume.affine.numpy(), indices) * [-1, -1, 1])
    return compute_nrmse(volume.numpy(), intensity * expected)


def compute_nrmse(image, expected):
    mask = expected > 0.1 * np.median(expected[expected > 0.1])
    return np.linalg.norm((np.asarray(image) - expected)[mask]) / np.linalg.norm(expected[mask])


def transform_centred(array, transform=np.fft.fftn):
    axes = (-3, -2, -1)
    spectrum = transform(np.fft.ifftshift(array, axes), axes=axes, norm="ortho")
    return np.fft.fftshift(spectrum, axes).astype(np.complex64)


@dataclass
class Acquisition:
    """`axes` has the LPS directions of read, phase and slice as columns."""

    shape: tuple = (28, 32, 1)
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    vendor: str = "simulation"
    coil_count: int = 4
    noise_std: float = 0.003
    oversampling: int = 1
    readouts: list = field(default_factory=list)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def encoded_shape(self):
        return (self.oversampling * self.shape[0], *self.shape[1:])

    def simulate_coil_images(self, position=(0, 0, 0), weight=lambda image: image):
        offsets = np.moveaxis(np.indices(self.encoded_shape), 0, -1)
        offsets = VOXEL_MM * (offsets - np.array(self.encoded_shape) // 2)
        image = weight(sample_phantom(position + offsets @ self.axes.T))
        x, y, z = np.moveaxis(offsets + position @ self.axes, -1, 0) / 60
        angles = 2 * np.pi * np.arange(self.coil_count).reshape(-1, 1, 1, 1) / self.coil_count
        maps = np.exp((1 + 1j) * (y * np.cos(angles) + (x + z) / 2 * np.sin(angles)) + 1j * angles)
        return maps / np.linalg.norm(maps, axis=0) * image

    def simulate_kspace(self, position=(0, 0, 0), weight=lambda image: image):
        """Siemens's image is the forward transform of its samples."""
        transform = np.fft.ifftn if "siemens" in self.vendor.lower() else np.fft.fftn
        kspace = transform_centred(self.simulate_coil_images(position, weight), transform)
        return kspace + self.sample_noise(kspace.shape)

    def sample_noise(self, shape):
        return (self.noise_std * self.rng.normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)

    def get_central_lines(self, count=12):
        return range(self.shape[1] // 2 - count // 2, self.shape[1] // 2 + count // 2)

    def acquire(self, position=(0, 0, 0), lines=None, weight=lambda image: image, **fields):
        """Append a slab's readouts: by default every second line and the centre."""
        kspace = self.simulate_kspace(position, weight)
        if lines is None:
            lines = sorted({*range(0, self.shape[1], 2), *self.get_central_lines()})
        for line in lines:
            for partition in range(self.shape[2]):
                counters = {"kspace_encode_step_1": line, "kspace_encode_step_2": partition}
                samples = kspace[:, :, line, partition].copy()
                self.readouts.append(counters | fields | {"samples": samples, "position": position})
        return self

    def format_header(self, extra=""):
        def format_space(tag, shape):
            matrix, fov = (
                "".join(f"<{a}>{scale * n}</{a}>" for a, n in zip("xyz", shape, strict=True))
                for scale in (1, VOXEL_MM)
            )
            sizes = f"<matrixSize>{matrix}</matrixSize><fieldOfView_mm>{fov}</fieldOfView_mm>"
            return f"<{tag}>{sizes}</{tag}>"

        return (
            '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><acquisitionSystemInformation>'
            f"<systemVendor>{self.vendor}</systemVendor></acquisitionSystemInformation><encoding>"
            + format_space("encodedSpace", self.encoded_shape)
            + format_space("reconSpace", self.shape)
            + f"<trajectory>cartesian</trajectory>{extra}</encoding></ismrmrdHeader>"
        ).encode()

    def write_ismrmrd(self, path, group="dataset", header=None):
        records = np.zeros(len(self.readouts), ismrmrd.hdf5.acquisition_dtype)
        for record, readout in zip(records, self.readouts, strict=True):
            acquisition_header = record["head"]
            acquisition_header["active_channels"], acquisition_header["number_of_samples"] = (
                readout["samples"].shape
            )
            acquisition_header["center_sample"] = readout["samples"].shape[1] // 2
            (
                acquisition_header["read_dir"],
                acquisition_header["phase_dir"],
                acquisition_header["slice_dir"],
            ) = self.axes.T
            acquisition_header["position"] = readout["position"]
            acquisition_header["flags"] = readout.get("flags", 0)
            for name in readout.keys() & set(acquisition_header["idx"].dtype.names):
                acquisition_header["idx"][name] = readout[name]
            record["traj"] = np.zeros(0, np.float32)
            record["data"] = readout["samples"].ravel().view(np.float32)
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "a") as file:
            file[f"{group}/data"] = records
            file.create_dataset(
                f"{group}/xml", data=[header or self.format_header()], dtype=h5py.string_dtype()
            )
        return path

    def write_twix(self, path, is_raid=True):
        """Write the VD layout, or else VB's. Phase, read and slice must be right-handed."""
        content = self._pack_protocol()
        content += b"".join(self._pack_readout(readout, is_raid) for readout in self.readouts)
        content += struct.pack("<I36xQ" if is_raid else "<I16xQ", 352, 1).ljust(352, b"\0")
        table = struct.pack("<IIIIQQ", 0, 1, 1, 1, 10240, len(content)).ljust(10240, b"\0")
        path.write_bytes((table if is_raid else b"") + content)
        return path

    def _pack_protocol(self):
        settings = {
            "sKSpace.lBaseResolution": self.shape[0],
            "sKSpace.lPhaseEncodingLines": self.shape[1],
            "sKSpace.lPartitions": self.shape[2],
            "sKSpace.lImagesPerSlab": self.shape[2],
            "sKSpace.ucDimension": "0x4" if self.shape[2] > 1 else "0x2",
        }
        for name, size in zip(("dReadoutFOV", "dPhaseFOV", "dThickness"), self.shape, strict=True):
            settings[f"sSliceArray.asSlice[0].{name}"] = VOXEL_MM * size
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        text = f"### ASCCONV BEGIN ###\n{lines}\n### ASCCONV END ###".encode().ljust(12000)
        buffer = b"MeasYaps\0" + struct.pack("<I", len(text)) + text
        return struct.pack("<II", 8 + len(buffer), 1) + buffer

    def _pack_readout(self, readout, is_raid):
        coil_count, sample_count = readout["samples"].shape
        flags = {0: 0, CALIBRATION: 1 << 22, NOISE: 1 << 25}[readout.get("flags", 0)]
        names = ("kspace_encode_step_1", "average", "slice", "kspace_encode_step_2")
        counters = [readout.get(name, 0) for name in names]
        common = struct.pack("<QHH4H24x", flags, sample_count, coil_count, *counters)
        centres = (sample_count // 2, self.shape[1] // 2, self.shape[2] // 2)
        common += struct.pack("<H10xHH", *centres)
        quaternion = Rotation.from_matrix(self.axes[:, [1, 0, 2]]).as_quat(scalar_first=True)
        geometry = struct.pack("<7f", *readout["position"], *quaternion)
        channels = [coil.tobytes() for coil in readout["samples"]]
        if is_raid:
            header = (bytes(40) + common + geometry).ljust(192, b"\0")
            return header + b"".join(bytes(32) + channel for channel in channels)
        header = bytes(20) + common + bytes(16) + geometry + bytes(4)
        return b"".join(header + channel for channel in channels)
