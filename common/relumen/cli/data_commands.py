"""The subcommands that convert, generate or download data."""

from pathlib import Path

from relumen.cli.arguments import Commands, add_command, add_option, add_output

_COHORT_OUTPUT = "the directory for train/, validation/ and test/"


def add_commands(commands: Commands) -> None:
    """Add the subcommands of this module."""
    _add_datasets(commands)
    _add_unwrap(commands)
    _add_flow_pairs(commands)
    _add_flow_cohort(commands)
    _add_mrpet_cohort(commands)
    _add_mrpet_mask(commands)
    parser = add_command(
        commands, "fetch-vgg", "networks.vgg:fetch_vgg16", "download VGG16 (553 MB)"
    )
    parser.add_argument("path", type=Path, help="the .safetensors file to write")


def parse_spacing(text: str) -> list[float]:
    """Parse a voxel size such as `0.5` or `0.5x0.5x0.8`."""
    return [float(size) for size in text.lower().split("x")]


def _add_datasets(commands: Commands) -> None:
    description = "prepare downloaded open data for training and evaluation"
    parser = commands.add_parser("datasets", help=description, description=description)
    datasets = parser.add_subparsers(required=True, metavar="DATASET")
    m4raw = add_command(
        datasets, "m4raw", "flair.data.m4raw:prepare_m4raw", "M4Raw, as pairs for hdngan_flair"
    )
    lausanne = add_command(
        datasets,
        "lausanne-tof",
        "mrpet.data.lausanne_tof:prepare_lausanne_tof",
        "OpenNeuro ds003949, as references for mrpet_vascular",
    )
    splits = ["train", "validation", "test"]
    for parser in (m4raw, lausanne):
        parser.add_argument("source", metavar="DIRECTORY", type=Path, help="the extracted download")
        add_output(parser, "output_dir", f"{_COHORT_OUTPUT}; run again to resume")
        add_option(parser, "splits", "by default all", choices=splits, nargs="+")
    contrasts = ["FLAIR", "T1", "T2", "GRE"]
    add_option(m4raw, "contrasts", "by default FLAIR", type=str.upper, choices=contrasts, nargs="+")


def _add_unwrap(commands: Commands) -> None:
    function = "flow.inference.dual_venc:unwrap_files"
    parser = add_command(commands, "unwrap", function, "unwrap a dual-VENC 4D flow scan")
    parser.add_argument("low", metavar="LOW", type=Path, help="the low-VENC scan")
    parser.add_argument("high", metavar="HIGH", type=Path, help="the high-VENC scan")
    add_output(parser, "output", "the .h5 file to write")
    add_option(parser, "low_venc_m_s", "required unless LOW stores it", type=float)
    add_option(parser, "high_venc_m_s", "required for the unit rad only", type=float)
    add_option(parser, "velocity_unit", "m/s, cm/s, mm/s or rad; required for NIfTI")


def _add_flow_pairs(commands: Commands) -> None:
    function = "flow.simulation.pairs:create_pairs_from_cfd"
    parser = add_command(commands, "flow-pairs", function, "create training pairs from CFD")
    source_help = "a .pvd, .series, .xdmf, .vtm, .vtu or .vtk file, or a directory of time steps"
    parser.add_argument("source", metavar="CFD", type=Path, help=source_help)
    add_output(parser, "output_dir", "pairs are written to OUT/<name>/")
    add_option(
        parser,
        "spacing_mm",
        "high-resolution voxel sizes, such as 0.5 or 0.5x0.5x0.8; the scans' are twice as large",
        dest="spacings_mm",
        type=parse_spacing,
        nargs="+",
        required=True,
    )
    lengths = ["m", "cm", "mm"]
    velocities = [f"{length}/s" for length in lengths]
    add_option(parser, "length_unit", "the mesh's unit", choices=lengths, required=True)
    add_option(parser, "velocity_unit", "the field's unit", choices=velocities, required=True)
    add_option(parser, "field", "the velocity array's name, or three as in u,v,w; else detected")
    add_option(parser, "name", "the subject's name; by default that of CFD")
    add_option(parser, "single_venc", "simulate one VENC, not two", action="store_true")
    add_option(parser, "seed", "the seed of the simulated scans", type=int)


def _add_flow_cohort(commands: Commands) -> None:
    function = "flow.simulation.cohort:generate_cohort"
    parser = add_command(commands, "flow-cohort", function, "generate training flows")
    add_output(parser, "output_dir", _COHORT_OUTPUT)
    add_option(parser, "artery_graphs", "traced arteries to sample shapes from", type=Path)
    add_option(parser, "solved", "the number of solved training geometries", type=int)
    add_option(parser, "networks", "the number of vessel networks; by default --solved", type=int)
    add_option(parser, "analytic", "the number of analytic training geometries", type=int)
    add_option(parser, "validation", "the number of solved validation geometries", type=int)
    add_option(parser, "test", "the number of solved test geometries", type=int)
    add_option(parser, "seed", "the seed of the shapes and flows", type=int)


def _add_mrpet_cohort(commands: Commands) -> None:
    function = "mrpet.simulation.cohort.writer:generate_cohort"
    parser = add_command(commands, "mrpet-cohort", function, "generate stroke cases")
    add_output(parser, "output_dir", _COHORT_OUTPUT)
    add_option(parser, "data_dir", "the public data; without it, anatomy is procedural", type=Path)
    for split in ("train", "validation", "test"):
        add_option(parser, split, f"the number of subjects in {split}/", type=int)
    add_option(parser, "voxel_mm", "the MR voxel size", type=float)
    add_option(parser, "raw", "also write k-space and sinograms", action="store_true")
    add_option(parser, "acceleration", "the undersampling factor of k-space", type=float)
    add_option(parser, "count_share", "the fraction of a full PET scan's counts", type=float)
    add_option(parser, "blur_voxels", "the head's drift during the MR scan", type=float)
    add_option(parser, "motion_mm", "the head's motion between PET frames", type=float)


def _add_mrpet_mask(commands: Commands) -> None:
    function = "mrpet.training.sampling:export_masks"
    parser = add_command(commands, "mrpet-mask", function, "export learned sampling")
    checkpoint_help = "the checkpoint of a run with learn_sampling"
    parser.add_argument("checkpoint", metavar="CHECKPOINT", type=Path, help=checkpoint_help)
    add_output(parser, "output_dir", "the directory for mask.cfl, mask.hdr and views.json")
    add_option(parser, "shape", "the two phase-encoded sizes", type=int, nargs=2, required=True)
    add_option(parser, "acceleration", "the undersampling factor", type=float, required=True)
    add_option(parser, "views", "the number of sinogram views", type=int)
    add_option(parser, "view_share", "the fraction of views to keep", type=float)
