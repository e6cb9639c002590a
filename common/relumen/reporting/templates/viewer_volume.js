// The viewer of slices and projections. The form of viewer.html holds its state.

const LAYER_BY_KEY = { 1: "input", 2: "result", 3: "residual" };
const NIFTI_FLOAT32 = 16;
const ANIMATION_INTERVAL_MS = 100;
const ROTATION_STEP_DEGREES = 4;
const WINDOW_DRAG_PIXELS = 300; // the drag that changes the window by its own width

class VolumeViewer {
  layers = {}; // by name: the grid, the NiiVue image and the index of the frame in it
  layer = null; // the one that NiiVue shows
  panPixels = [0, 0]; // of the projection
  isDrawing = false;
  isStale = false;

  constructor(section, config, blobs) {
    Object.assign(this, { section, config, blobs });
    this.form = section.querySelector("form");
    this.controls = this.form.elements;
    this.stage = section.querySelector(".stage");
  }

  async start() {
    const { crosshair, pan, none } = niivue.DRAG_MODE;
    this.niivue = await createNiivue(this.section, {
      isSliceMM: true,
      isNearestInterpolation: true,
      isOrientationTextVisible: this.config.is_oriented,
      showAllOrientationMarkers: true,
      multiplanarShowRender: niivue.SHOW_RENDER.NEVER,
      multiplanarPadPixels: 20,
      crosshairColor: [0.3, 0.7, 1, 0.6],
      crosshairWidth: 0.35,
      crosshairWidthUnit: "percent",
      crosshairGap: 12,
      mouseEventConfig: { leftButton: { primary: crosshair, withShift: pan }, rightButton: none, centerButton: pan },
    });
    this.niivue.onLocationChange = () => this.updateReadout();
    this.addListeners();
    setInterval(() => this.animate(), ANIMATION_INTERVAL_MS);
    await this.reset();
  }

  get isProjection() {
    return this.controls.view.value === "projection";
  }

  /** The values of black and white. The input and the result share theirs. */
  get window() {
    return this.controls.layer.value === "residual" ? this.residualWindow : this.imageWindow;
  }

  async reset() {
    const { config, controls } = this;
    const { shape } = createGrid(config, [1, 1, 1]);
    const isSingleSlice = shape.includes(1);
    this.form.reset();
    if (isSingleSlice) controls.view.value = shape.indexOf(1);
    else if (config.starts_with_projection) controls.view.value = "projection";
    this.imageWindow = config.window.map(roundForDisplay);
    this.residualWindow = [-config.residual_limit, config.residual_limit].map(roundForDisplay);
    this.panPixels = [0, 0];
    this.layer = null;
    this.niivue.scene.pan2Dxyzmm = [0, 0, 0, 1];
    this.niivue.scene.crosshairPos = config.array_axes.map((axis, index) => {
      const fraction = (config.focus[axis] + 0.5) / shape[index];
      return config.is_flipped[index] ? 1 - fraction : fraction;
    });
    this.showWindow();
    await this.requestDraw();
  }

  addListeners() {
    const { controls, stage } = this;
    this.form.addEventListener("input", ({ target }) => {
      if (target.name === "layer") this.showWindow();
      if (target === controls.black || target === controls.white) {
        const values = [controls.black.valueAsNumber, controls.white.valueAsNumber];
        if (values[0] < values[1]) this.window.splice(0, 2, ...values);
      }
      this.requestDraw();
    });
    controls.restore.addEventListener("click", () => this.reset());
    addEventListener("resize", () => this.requestDraw());
    addEventListener("keydown", ({ key, target, ctrlKey, metaKey }) => {
      const isTyping = target.type === "number";
      if (!(key in LAYER_BY_KEY) || isTyping || ctrlKey || metaKey) return;
      if (!this.config.has_input || !stage.matches(":hover")) return;
      controls.layer.value = LAYER_BY_KEY[key];
      this.showWindow();
      this.requestDraw();
    });
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
    stage.addEventListener("pointermove", (event) => this.handleDrag(event));
    stage.addEventListener("wheel", (event) => this.handleWheel(event), { capture: true, passive: false });
  }

  handleWheel(event) {
    if (!event.ctrlKey) return;
    event.preventDefault();
    event.stopPropagation();
    this.controls.zoom.valueAsNumber *= event.deltaY < 0 ? 1.2 : 1 / 1.2;
    this.requestDraw();
  }

  handleDrag({ buttons, shiftKey, movementX, movementY }) {
    if (buttons === 2) {
      const [black, white] = this.window;
      const centre = (black + white) / 2 + ((white - black) * movementY) / WINDOW_DRAG_PIXELS;
      const radius = ((white - black) / 2) * Math.exp(movementX / WINDOW_DRAG_PIXELS);
      this.window.splice(0, 2, centre - radius, centre + radius);
      this.showWindow();
    } else if (buttons === 1 && this.isProjection && shiftKey) {
      this.panPixels = [this.panPixels[0] + movementX, this.panPixels[1] + movementY];
    } else if (buttons === 1 && this.isProjection) {
      this.rotateBy(movementX);
    } else {
      return;
    }
    this.requestDraw();
  }

  rotateBy(degrees) {
    this.controls.angle.value = (((this.controls.angle.valueAsNumber + degrees) % 360) + 360) % 360;
  }

  animate() {
    const { play, rotate, frame } = this.controls;
    const isRotating = rotate.checked && this.isProjection;
    if (this.isDrawing || !(play.checked || isRotating)) return;
    if (isRotating) this.rotateBy(ROTATION_STEP_DEGREES);
    if (play.checked) frame.value = (frame.valueAsNumber + 1) % this.config.frames.length;
    this.requestDraw();
  }

  showWindow() {
    [this.controls.black.value, this.controls.white.value] = this.window.map(roundForDisplay);
  }

  /** Draw the form's state. Requests during a draw are merged into one more draw. */
  async requestDraw() {
    this.isStale = true;
    if (this.isDrawing) return;
    this.isDrawing = true;
    this.section.ariaBusy = "true";
    try {
      while (this.isStale) {
        this.isStale = false;
        this.draw(await this.loadLayer(this.controls.layer.value, this.controls.frame.valueAsNumber));
      }
    } finally {
      this.isDrawing = false;
      this.section.ariaBusy = "false";
    }
  }

  async loadLayer(name, frameIndex) {
    const { config } = this;
    const layer = (this.layers[name] ??= { name, grid: createGrid(config, name === "result" ? [1, 1, 1] : config.factors) });
    if (layer.frameIndex === frameIndex) return layer;
    const voxels = await decodeLayer(config, this.blobs, config.frames[frameIndex], name, layer.grid);
    if (layer.image) layer.image.img.set(voxels);
    else layer.image = await createImage(layer.grid, voxels);
    return Object.assign(layer, { frameIndex, uploadedWindow: null });
  }

  draw(layer) {
    const { controls, section, isProjection } = this;
    const canvas = section.querySelector(".projection");
    canvas.hidden = section.querySelector(".rotation").hidden = !isProjection;
    controls.frameLabel.value = this.config.frames[layer.frameIndex].label;
    if (isProjection) {
      drawProjection(canvas, layer.image.img, layer.grid, {
        angle: (controls.angle.valueAsNumber * Math.PI) / 180,
        window: this.window,
        zoom: controls.zoom.valueAsNumber,
        panPixels: this.panPixels,
        isOriented: this.config.is_oriented,
      });
    } else {
      this.drawSlices(layer);
    }
    this.updateReadout();
  }

  drawSlices(layer) {
    const { scene, opts, volumes } = this.niivue;
    const { SAGITTAL, CORONAL, AXIAL, MULTIPLANAR } = niivue.SLICE_TYPE;
    opts.sliceType = [SAGITTAL, CORONAL, AXIAL][this.controls.view.value] ?? MULTIPLANAR;
    [layer.image.cal_min, layer.image.cal_max] = this.window;
    const previous = this.layer;
    const previousMm = previous && this.getCrosshairMm();
    this.layer = layer;
    if (volumes[0] !== layer.image) {
      this.niivue.volumes = [];
      this.niivue.addVolume(layer.image);
    } else if (layer.uploadedWindow !== String(this.window)) {
      this.niivue.updateGLVolume();
    }
    layer.uploadedWindow = String(this.window);

    // NiiVue shows (extent - pan) / zoom. The crosshair stays where it is, on any grid and zoom.
    if (previous) scene.crosshairPos = this.niivue.mm2frac(previousMm);
    const crosshairMm = this.getCrosshairMm();
    const zoom = this.controls.zoom.valueAsNumber;
    const pan = crosshairMm.map((mm, axis) => {
      const gridShift = previous ? layer.grid.centreMm[axis] - previous.grid.centreMm[axis] : 0;
      return scene.pan2Dxyzmm[axis] + gridShift + mm * (scene.pan2Dxyzmm[3] - zoom);
    });
    scene.pan2Dxyzmm = [...pan, zoom];
    this.niivue.drawScene();
  }

  getCrosshairMm() {
    return Array.from(this.niivue.frac2mm(this.niivue.scene.crosshairPos)).slice(0, 3);
  }

  updateReadout() {
    this.section.querySelector(".readout").textContent = this.isProjection
      ? `Maximum intensity projection at ${this.controls.angle.value}°. Drag to rotate.`
      : this.describeCrosshair();
  }

  describeCrosshair() {
    if (!this.layer) return "";
    const { name, grid, image } = this.layer;
    const { config } = this;
    const [x, y, z] = grid.shape.map((size, axis) => {
      return Math.max(0, Math.min(size - 1, Math.floor(this.niivue.scene.crosshairPos[axis] * size)));
    });
    const value = image.img[(z * grid.shape[1] + y) * grid.shape[0] + x];
    const resultIndex = [0, 0, 0, 1];
    config.array_axes.forEach((axis, index) => {
      const voxel = [x, y, z][index];
      resultIndex[axis] = grid.factors[axis] * (config.is_flipped[index] ? grid.shape[index] - 1 - voxel : voxel);
    });
    const positionMm = config.affine.slice(0, 3).map((row) => {
      return row.reduce((sum, entry, axis) => sum + entry * resultIndex[axis], 0).toFixed(1);
    });
    const unit = config.is_oriented ? "mm (RAS)" : "mm";
    return `At ${positionMm.join(", ")} ${unit}, the ${name} is ${roundForDisplay(value)} ${config.unit}`;
  }
}

/** Create a NiiVue image of `voxels`, whose axes are the display's. */
function createImage({ shape, spacingMm, originMm }, voxels) {
  const [x, y, z] = spacingMm;
  const affine = [x, 0, 0, originMm[0], 0, y, 0, originMm[1], 0, 0, z, originMm[2], 0, 0, 0, 1];
  const file = niivue.NVImage.createNiftiArray(shape, spacingMm, affine, NIFTI_FLOAT32, voxels);
  return niivue.NVImage.new(file.buffer, "layer.nii", "gray");
}
