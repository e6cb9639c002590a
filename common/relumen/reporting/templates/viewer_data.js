// Decodes what volume_viewer.py has encoded.

/** Return the bytes of the base64 zlib stream in `element`. */
async function inflate(element) {
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Replace the differences in a typed array by their cumulative sum, and return it. */
function accumulate(differences) {
  for (let index = 1; index < differences.length; index++) differences[index] += differences[index - 1];
  return differences;
}

function roundForDisplay(value) {
  return Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 5));
}

/** Return the value of each code of a `Quantiser` of quantisation.py. */
function computeLevels({ origin, scale, step, origin_code, max_code, minimum, maximum }) {
  return Float32Array.from({ length: max_code + 1 }, (_, code) => {
    if (code !== origin_code && code === 0) return minimum;
    if (code !== origin_code && code === max_code) return maximum;
    const compressed = (code - origin_code) * step;
    return origin + (scale * compressed) / (1 - Math.abs(compressed));
  });
}

/**
 * Describe the grid with one voxel per `factors` voxels of the result, along the display's axes.
 * Display millimetres start at the centre of the result's first displayed voxel.
 */
function createGrid(config, factors) {
  const { array_axes: axes, is_flipped: isFlipped, spacing_mm: spacing } = config;
  const shape = axes.map((axis) => config.shape[axis] / factors[axis]);
  const spacingMm = axes.map((axis, index) => spacing[index] * factors[axis]);
  const originMm = axes.map((axis, index) => (isFlipped[index] ? spacing[index] * (factors[axis] - 1) : 0));
  const centreMm = shape.map((size, index) => originMm[index] + (spacingMm[index] * (size - 1)) / 2);
  return { factors, shape, spacingMm, originMm, centreMm };
}

/** Add the values of `codes`, a C-order array of `shape` sampled by `steps`, to `voxels` (x fastest). */
function addCodes(voxels, grid, config, { codes, levels }, shape, steps) {
  let start = 0;
  const arrayStrides = [shape[1] * shape[2], shape[2], 1];
  const [strideX, strideY, strideZ] = config.array_axes.map((axis, index) => {
    const stride = arrayStrides[axis] * steps[axis];
    if (!config.is_flipped[index]) return stride;
    start += stride * (grid.shape[index] - 1);
    return -stride;
  });
  const [width, height, depth] = grid.shape;
  for (let y = 0; y < height; y++) {
    for (let z = 0; z < depth; z++) {
      let source = start + y * strideY + z * strideZ;
      const rowStart = (z * height + y) * width;
      for (let x = 0; x < width; x++, source += strideX) voxels[rowStart + x] += levels[codes[source]];
    }
  }
}

/** Decode the `layer` ("input", "result" or "residual") of `frame` on its `grid`. */
async function decodeLayer(config, blobs, frame, layer, grid) {
  const voxels = new Float32Array(grid.shape[0] * grid.shape[1] * grid.shape[2]);
  if (layer !== "residual") {
    const codes = accumulate(await inflate(blobs[frame.result.blob]));
    addCodes(voxels, grid, config, { codes, levels: computeLevels(frame.result) }, config.shape, grid.factors);
  }
  if (layer !== "result") {
    const codes = await inflate(blobs[frame.residual.blob]);
    const shape = config.shape.map((size, axis) => size / config.factors[axis]);
    addCodes(voxels, grid, config, { codes, levels: computeLevels(frame.residual) }, shape, [1, 1, 1]);
  }
  return voxels;
}
