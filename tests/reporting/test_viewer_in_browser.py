"""The report's viewers in headless Chromium, on a phantom with a known asymmetry."""

import io
import re
import shutil

import numpy as np
import pytest
from nibabel import affines
from PIL import Image
from skimage.measure import marching_cubes

from relumen.reporting.case_report import render_report
from relumen.reporting.panels import TablePanel
from relumen.reporting.surface import Surface, SurfaceMap, create_surface_viewer
from relumen.reporting.volume_viewer import FrameVoxels, VolumeSeries, create_volume_viewer

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
CHROMIUM_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--enable-unsafe-swiftshader",
]
# The array's axes point to inferior, left and anterior. The centre is at the origin.
AFFINE = np.array([[0, -1.0, 0, 15.5], [0, 0, 1, -19.5], [-2, 0, 0, 15], [0, 0, 0, 1]])
SHAPE = (16, 32, 40)
MARKER_VOXEL = (4, 8, 30)  # at 7.5 mm right, 10.5 mm anterior and 7 mm superior


def read_phantom_frame(index):
    """Return a marker of 1000 / (index + 1) in tissue of 100, and a coarser input 50 higher."""
    points = affines.apply_affine(AFFINE, np.moveaxis(np.indices(SHAPE), 0, -1))
    is_marker = np.abs(points - [7.5, 10.5, 7]).max(-1) < 4
    result = np.where(is_marker, 1000 / (index + 1), 100).astype(np.float32)
    return FrameVoxels(result, result[::2, ::2, ::2] + 50)


def create_phantom_viewer(is_oriented):
    series = VolumeSeries(
        "Phantom",
        "Bq/ml",
        read_phantom_frame,
        AFFINE,
        is_oriented,
        (0, 1000),
        100,
        frame_labels=["First", "Second"],
        focus=MARKER_VOXEL,
    )
    return create_volume_viewer(series)


def create_sphere_viewer():
    """Return a sphere whose first map is high on the right, and whose second one is zero."""
    points, faces, *_ = marching_cubes(np.linalg.norm(np.indices((16,) * 3) - 7.5, axis=0), 6)
    points = points * [1, 1, 0.8]  # the initial view is along the shortest axis
    maps = {
        "Shear": SurfaceMap((points[:, 0] > 7.5).astype(float), 1),
        "OSI": SurfaceMap(np.zeros(len(points)), 1),
    }
    return create_surface_viewer("Wall", Surface(points, faces, maps), is_oriented=False)


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    viewers = [create_phantom_viewer(True), create_phantom_viewer(False), create_sphere_viewer()]
    sections = {"Table": [TablePanel("", [["Name"], ["</script><b>"]])]}
    path = tmp_path_factory.mktemp("report") / "a_report.html"
    path.write_text(render_report("<b>", "", sections, {}, [], viewers), encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def loaded_page(browser, report_url):
    """Return the page, and the list of its errors and of its requests for anything else."""
    page = browser.new_page(viewport={"width": 560, "height": 400})
    page.set_default_timeout(120_000)
    problems = []

    def record_message(message):
        if message.type == "error":  # which includes a request that the page's policy blocked
            problems.append(message.text)

    def record_request(request):
        if request.url != report_url and not request.url.startswith(("data:", "blob:")):
            problems.append(request.url)

    page.on("console", record_message)
    page.on("pageerror", problems.append)
    page.on("request", record_request)
    page.goto(report_url)
    page.wait_for_selector("#viewer-3[aria-busy=false], #viewer-fallback:has-text('failed')")
    return page, problems


@pytest.fixture
def page(loaded_page):
    page, problems = loaded_page
    assert not problems
    yield page
    assert not problems


@pytest.fixture
def viewer(page):
    viewer = page.locator("#viewer-1")
    viewer.locator("[name=restore]").dispatch_event("click")
    wait_until_drawn(viewer)
    return viewer


def wait_until_drawn(viewer):
    viewer.and_(viewer.page.locator("[aria-busy=false]")).wait_for()


def capture_pixels(viewer):
    wait_until_drawn(viewer)
    png = viewer.locator(".stage").screenshot()
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


def locate_centroid(mask):
    """Return the offset of the centroid from the centre, rightwards and upwards, in pixels."""
    row, column = np.argwhere(mask).mean(0) - np.divide(mask.shape, 2)
    return np.array([column, -row])


def find_marker(pixels):
    return pixels.min(-1) > 240


def count_label_pixels(pixels):
    return np.count_nonzero(pixels[..., 0] - pixels[..., 2] > 60)


def read_value(viewer):
    wait_until_drawn(viewer)
    return float(re.search(r"is (\S+) Bq/ml", viewer.locator(".readout").text_content())[1])


@pytest.mark.parametrize(
    ("view", "expected_mm"),
    [("Axial", (7.5, 10.5)), ("Coronal", (7.5, 7)), ("Sagittal", (10.5, 7))],
)
def test_marker_is_on_the_correct_side_of_each_plane(viewer, view, expected_mm):
    viewer.locator("[name=view]").select_option(label=view)
    pixels = capture_pixels(viewer)
    pixels_per_mm = len(pixels) / (40 if view == "Axial" else 32)
    centroid_mm = locate_centroid(find_marker(pixels)) / pixels_per_mm
    assert centroid_mm == pytest.approx(expected_mm, abs=0.4)


def test_projection_rotates_around_the_vertical_axis(viewer):
    viewer.locator("[name=view]").select_option("projection")
    for angle, expected_mm in ((0, 7.5), (90, 10.5), (180, -7.5)):
        viewer.locator("[name=angle]").fill(str(angle))
        pixels = capture_pixels(viewer)
        centroid_mm = locate_centroid(find_marker(pixels)) * 32 / len(pixels)
        assert centroid_mm == pytest.approx((expected_mm, 7), abs=0.7)


def test_layers_and_frames_have_their_values_in_the_scans_unit(viewer):
    assert "7.5, 10.5, 7.0 mm (RAS)" in viewer.locator(".readout").text_content()
    viewer.locator("[name=view]").select_option(label="Axial")
    result_centroid = locate_centroid(find_marker(capture_pixels(viewer)))
    assert read_value(viewer) == 1000
    viewer.locator("[value=input]").check()
    assert read_value(viewer) == 1050
    assert "7.5, 10.5, 7.0 mm (RAS)" in viewer.locator(".readout").text_content()
    input_centroid = locate_centroid(find_marker(capture_pixels(viewer)))
    assert input_centroid == pytest.approx(result_centroid, abs=1.5)  # a voxel has 7 pixels
    viewer.locator("[name=frame]").fill("1")
    assert read_value(viewer) == 550
    assert not find_marker(capture_pixels(viewer)).any()
    viewer.locator(".stage").hover()
    viewer.page.keyboard.press("3")
    assert read_value(viewer) == 50
    assert viewer.locator("[name=black]").input_value() == "-100"


def test_window_zoom_and_scroll_change_the_image(viewer):
    viewer.locator("[name=view]").select_option(label="Axial")
    marker = find_marker(capture_pixels(viewer))
    viewer.locator("[name=zoom]").fill("2")
    zoomed_marker = find_marker(capture_pixels(viewer))
    assert zoomed_marker.sum() == pytest.approx(4 * marker.sum(), rel=0.15)
    assert locate_centroid(zoomed_marker) == pytest.approx(locate_centroid(marker), abs=3)
    viewer.locator("[name=white]").fill("2000")
    assert capture_pixels(viewer)[zoomed_marker].mean() == pytest.approx(128, abs=4)
    viewer.locator(".stage").hover()
    for _ in range(3):
        viewer.page.mouse.wheel(0, 100)
    viewer.locator(".readout", has_text=re.compile(r", (1|13)\.0 mm")).wait_for()
    assert read_value(viewer) == pytest.approx(100, abs=2)


def test_labels_are_absent_without_an_orientation(page, viewer):
    unoriented = page.locator("#viewer-2")
    for view in ("planes", "projection"):
        for section in (viewer, unoriented):
            section.locator("[name=view]").select_option(view)
        assert count_label_pixels(capture_pixels(viewer)) > 20
        assert count_label_pixels(capture_pixels(unoriented)) == 0
    assert not re.search("Axial|RAS", unoriented.text_content())


def test_surface_is_coloured_by_the_selected_map(page):
    wall = page.locator("#viewer-3")
    pixels = capture_pixels(wall)
    is_yellow = pixels[..., 1] - pixels[..., 2] > 80
    assert locate_centroid(is_yellow)[0] > 20
    wall.get_by_label("OSI").check()
    pixels = capture_pixels(wall)
    assert pixels.max() > 50 and not (pixels[..., 1] - pixels[..., 2] > 80).any()


def test_page_without_javascript_has_its_status_and_tables(browser, report_url):
    page = browser.new_page(java_script_enabled=False)
    page.goto(report_url)
    text = page.inner_text("body")
    assert "Status: ok" in text and "</script><b>" in text and "need JavaScript" in text
    assert "Phantom" not in text
