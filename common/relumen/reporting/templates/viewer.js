// Starts the viewers. The page joins the viewer*.js files into one module, with this one last.

const LABEL_COLOUR = [1, 0.87, 0.4, 1];

/** Create a NiiVue instance on the WebGL canvas of `section`. */
async function createNiivue(section, options) {
  const instance = new niivue.Niivue({
    logLevel: "error",
    loadingText: "",
    dragAndDropEnabled: false,
    viewModeHotKey: "",
    clipPlaneHotKey: "",
    cycleClipPlaneHotKey: "",
    fontColor: LABEL_COLOUR,
    ...options,
  });
  await instance.attachToCanvas(section.querySelector(".webgl canvas"));
  return instance;
}

async function startViewers() {
  if (!document.createElement("canvas").getContext("webgl2")) return;
  const script = document.createElement("script");
  script.textContent = new TextDecoder().decode(await inflate(document.getElementById("niivue-source")));
  document.head.append(script);
  document.getElementById("viewer-fallback").hidden = true;
  for (const section of document.querySelectorAll(".viewer")) {
    const [json, ...blobs] = document.getElementById(section.id.replace("viewer", "data")).children;
    const config = JSON.parse(json.textContent);
    section.hidden = false;
    section.ariaBusy = "true";
    section.querySelector("form").addEventListener("submit", (event) => event.preventDefault());
    if (config.kind === "surface") await startSurfaceViewer(section, config, blobs);
    else await new VolumeViewer(section, config, blobs).start();
    section.ariaBusy = "false";
  }
}

try {
  await startViewers();
} catch (error) {
  const message = `The interactive views failed: ${error.message}. The images below are not affected.`;
  Object.assign(document.getElementById("viewer-fallback"), { hidden: false, textContent: message });
  throw error;
}
