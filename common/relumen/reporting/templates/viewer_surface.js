// The viewer of a surface that surface.py has encoded.

// The azimuth and the elevation that look along each axis, as the static plots do.
const SURFACE_VIEW_ANGLES = [[270, 0], [0, 0], [0, 90]];
// A light at the camera, so that a face that points at it has the colour of the colour bar.
const SURFACE_SHADER = `#version 300 es
precision highp float;
in vec4 vClr;
in vec3 vN;
out vec4 color;
void main() { color = vec4(vClr.rgb * (0.45 + 0.55 * abs(normalize(vN).z)), 1.0); }`;

async function startSurfaceViewer(section, config, blobs) {
  const [points, faces, ...maps] = await Promise.all(blobs.map(async (blob) => (await inflate(blob)).buffer));
  const viewer = await createNiivue(section, {
    sliceType: niivue.SLICE_TYPE.RENDER,
    isOrientCube: config.is_oriented,
    isOrientationTextVisible: config.is_oriented,
  });
  const white = new Uint8Array([255, 255, 255, 255]);
  const mesh = new niivue.NVMesh(new Float32Array(points), accumulate(new Uint32Array(faces)), "", white, 1, true, viewer.gl);
  viewer.addMesh(mesh);
  viewer.setMeshShader(mesh.id, viewer.setCustomMeshShader(SURFACE_SHADER));
  const rgba = viewer.colormap("viridis");
  const colours = Array.from({ length: 256 }, (_, index) => `rgb(${rgba.slice(4 * index, 4 * index + 3)})`);
  section.querySelector(".colour-bar").style.background = `linear-gradient(to right, ${colours})`;
  const form = section.querySelector("form");
  const controls = form.elements;
  const getMapIndex = () => form.querySelector("[name=map]:checked").value;

  function draw() {
    if (!(controls.maximum.valueAsNumber > 0)) return;
    const layer = { values: new Float32Array(maps[getMapIndex()]), cal_max: controls.maximum.valueAsNumber };
    mesh.layers = [{ ...niivue.NVMeshLayerDefaults, ...layer, colormap: "viridis", opacity: 1, nFrame4D: 1 }];
    mesh.updateMesh(viewer.gl);
    viewer.updateGLVolume();
  }

  function showMap() {
    controls.maximum.value = roundForDisplay(config.maps[getMapIndex()].max_value);
    draw();
  }

  function reset() {
    form.reset();
    viewer.scene.volScaleMultiplier = 1;
    viewer.setRenderAzimuthElevation(...SURFACE_VIEW_ANGLES[config.view_axis]);
    showMap();
  }

  form.addEventListener("input", ({ target }) => (target.name === "map" ? showMap() : draw()));
  controls.restore.addEventListener("click", reset);
  reset();
}
