"""The subcommands that measure images."""

from pathlib import Path

from relumen.cli.arguments import Commands, add_command, add_option


def add_commands(commands: Commands) -> None:
    """Add the subcommands of this module."""
    function = "mrpet.evaluation.comparison:compare_files"
    description = "print the image, vessel and topology metrics of two images"
    parser = add_command(commands, "compare", function, description)
    formats = "a NIfTI file, or a directory with one DICOM series"
    parser.add_argument("image_path", metavar="IMAGE", type=Path, help=formats)
    parser.add_argument("reference_path", metavar="REFERENCE", type=Path, help="likewise")
    parser.add_argument(
        "-o", "--output", dest="output_path", metavar="OUT", type=Path, help="a CSV file to write"
    )
    mask_help = "compare only where this image is not 0"
    add_option(parser, "mask", mask_help, dest="mask_path", metavar="MASK", type=Path)
    add_option(
        parser,
        "grid",
        "if the grids differ: fail (default), resample to that of REFERENCE, or ignore the affines",
        choices=["check", "resample", "ignore"],
    )
    add_option(
        parser,
        "intensity",
        "if the scales differ: fail (default), match that of REFERENCE, or keep the values",
        choices=["check", "match", "keep"],
    )
    add_option(
        parser,
        "no_vessels",
        "omit the vessel and topology metrics, which need angiograms or masks",
        dest="vessels",
        action="store_false",
    )
