// Maximum intensity projections around the vertical axis, which NiiVue does not offer.

const MAX_PROJECTION_WIDTH = 768;

/** Project `voxels` so that the direction at `angle` radians from x towards y points right. */
function projectMaximum(voxels, grid, angle) {
  const [sizeX, sizeY, height] = grid.shape;
  const [spacingX, spacingY] = grid.spacingMm;
  const widthMm = Math.hypot(sizeX * spacingX, sizeY * spacingY);
  const width = Math.min(Math.ceil(widthMm / Math.min(spacingX, spacingY)), MAX_PROJECTION_WIDTH);
  const pixelMm = widthMm / width;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  // Pairs of a voxel in a slice and a column that it covers. Each voxel covers at least one.
  const radius = Math.max(0.5, Math.max(Math.abs(cos) * spacingX, Math.abs(sin) * spacingY) / pixelMm / 2);
  const offsets = [];
  const columns = [];
  for (let y = 0; y < sizeY; y++) {
    for (let x = 0; x < sizeX; x++) {
      const distanceMm = (x - (sizeX - 1) / 2) * spacingX * cos + (y - (sizeY - 1) / 2) * spacingY * sin;
      const centre = distanceMm / pixelMm + (width - 1) / 2;
      for (let column = Math.max(0, Math.ceil(centre - radius)); column < Math.min(width, centre + radius); column++) {
        offsets.push(y * sizeX + x);
        columns.push(column);
      }
    }
  }
  const values = new Float32Array(width * height).fill(-Infinity);
  for (let z = 0; z < height; z++) {
    const slice = voxels.subarray(z * sizeX * sizeY);
    const row = values.subarray((height - 1 - z) * width);
    for (let index = 0; index < offsets.length; index++) {
      const value = slice[offsets[index]];
      if (value > row[columns[index]]) row[columns[index]] = value;
    }
  }
  return { values, width, height, widthMm, heightMm: height * grid.spacingMm[2] };
}

/** Return the letters of the direction at `angle` radians from right towards anterior. */
function getDirectionLabel(angle) {
  const labels = ["R", "RA", "A", "LA", "L", "LP", "P", "RP"];
  return labels[Math.round((4 * angle) / Math.PI) % labels.length];
}

function drawProjection(canvas, voxels, grid, { angle, window: [black, white], zoom, panPixels, isOriented }) {
  const { values, width, height, widthMm, heightMm } = projectMaximum(voxels, grid, angle);
  const pixels = new ImageData(width, height);
  values.forEach((value, index) => {
    pixels.data.fill((255 * (value - black)) / (white - black), 4 * index, 4 * index + 3);
    pixels.data[4 * index + 3] = 255;
  });
  const image = new OffscreenCanvas(width, height);
  image.getContext("2d").putImageData(pixels, 0, 0);

  const { clientWidth, clientHeight } = canvas;
  canvas.width = clientWidth * devicePixelRatio;
  canvas.height = clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.fillRect(0, 0, clientWidth, clientHeight);
  context.translate(clientWidth / 2, clientHeight / 2);
  const scale = zoom * Math.min(clientWidth / widthMm, clientHeight / heightMm);
  const [halfWidth, halfHeight] = [(scale * widthMm) / 2, (scale * heightMm) / 2];
  context.drawImage(image, panPixels[0] - halfWidth, panPixels[1] - halfHeight, 2 * halfWidth, 2 * halfHeight);
  if (!isOriented) return;
  Object.assign(context, { fillStyle: "#fd6", font: "16px sans-serif", textAlign: "center", textBaseline: "middle" });
  const labelX = Math.min(halfWidth, clientWidth / 2) - 16;
  context.fillText(getDirectionLabel(angle), labelX, 0);
  context.fillText(getDirectionLabel(angle + Math.PI), -labelX, 0);
  context.fillText("S", 0, 14 - Math.min(halfHeight, clientHeight / 2));
}
