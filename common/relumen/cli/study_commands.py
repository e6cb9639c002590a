"""The subcommands for the papers' comparisons and for reader studies."""

from pathlib import Path

from relumen.cli.arguments import Commands, add_command, add_option, add_output


def add_commands(commands: Commands) -> None:
    """Add `study`, `reader-kit` and `reader-scores`."""
    _add_study(commands)
    _add_reader_kit(commands)
    _add_reader_scores(commands)


def _add_study(commands: Commands) -> None:
    function = "studies.command:run_study"
    parser = add_command(commands, "study", function, "run one paper's comparisons")
    parser.add_argument("paper", choices=["flow", "flair", "mrpet"])
    parser.add_argument("data", type=Path, help="data in the layout of the bundle's train.yaml")
    add_output(parser, "output", "the study's directory; run again to resume")
    add_option(parser, "steps", "the number of steps in each training stage", type=int)
    add_option(parser, "full", "use full-size networks and whole scans", action="store_true")
    add_option(parser, "test", "the names of the test subjects", nargs="+")
    add_option(parser, "only", "the names of the methods to run", nargs="+")
    add_option(parser, "plan", "a modified copy of the paper's plan", type=Path)
    add_option(parser, "vgg_weights", "a file from `relumen fetch-vgg`", type=Path)
    add_option(parser, "tracking_uri", "the URI of an MLflow server")


def _add_reader_kit(commands: Commands) -> None:
    function = "studies.reader_study.kit:create_reader_kit"
    parser = add_command(commands, "reader-kit", function, "blind images for a reader study")
    method_help = "a directory with one image for each case"
    parser.add_argument("methods", metavar="METHOD", type=Path, nargs="+", help=method_help)
    add_output(parser, "output_dir", "the directory for for_readers/ and key.json")
    add_option(parser, "reference", "a directory of standard scans, shown unblinded", type=Path)


def _add_reader_scores(commands: Commands) -> None:
    function = "studies.reader_study.scores:score_sheets"
    parser = add_command(commands, "reader-scores", function, "analyse the readers' scores")
    parser.add_argument("kit", metavar="KIT", type=Path, help="the directory with key.json")
    sheet_help = "one score sheet for each reader"
    parser.add_argument("sheets", metavar="SHEET", type=Path, nargs="+", help=sheet_help)
    add_output(parser, "output_dir", "the directory for means.csv and tests.csv")
