// Draws the page's formulas, diagrams and widgets with JupyterLab's own packages. `libraries.py` packed them.

const WIDGET = "application/vnd.jupyter.widget-view+json";
const carried = JSON.parse(document.getElementById("nbt-carried").textContent);

// JupyterLab offers its packages to each extension, and waits for them all before it starts. So the page acts as an
// extension that never answers. The scripts that JupyterLab would fetch have run by then, and it gets empty ones.
async function sharedPackages() {
  const settings = {
    fullStaticUrl: "data:,",
    fullLabextensionsUrl: "data:text/javascript,/",
    federated_extensions: [{ name: "page" }],
  };
  add("script", { id: "jupyter-config-data", type: "application/json", text: JSON.stringify(settings) });
  const offer = new Promise((resolve) => {
    window._JUPYTERLAB = { page: { init: (scope) => new Promise(() => resolve({ scope })) } };
  });
  const bytes = new Blob([Uint8Array.from(atob(carried.scripts), (letter) => letter.charCodeAt(0))]);
  for (const script of await new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json()) {
    add("script", { async: false, src: URL.createObjectURL(new Blob([script], { type: "text/javascript;charset=utf-8" })) });
  }
  const { scope } = await offer;
  for (const { name } of carried.extensions) await _JUPYTERLAB[name].init(scope);
  return async (name) => (await Object.values(scope[name])[0].get())();
}

function add(tag, properties) {
  document.head.append(Object.assign(document.createElement(tag), properties));
}

// A chunk's third item is called with the loader of modules.
function addStyleSheets() {
  const chunks = Object.keys(window).find((name) => name.endsWith("Chunk_jupyterlab_application_top"));
  const addAll = (load) => carried.sheets.forEach((number) => add("style", { textContent: Object.values(load(number))[0] }));
  window[chunks].push([["page"], {}, addAll]);
}

async function exportsOf(part) {
  const using = carried.extensions.filter((extension) => extension[part]);
  const loaded = using.map(async (extension) => (await _JUPYTERLAB[extension.name].get(extension[part]))());
  return (await Promise.all(loaded)).flatMap((module) => (module.__esModule ? module.default : module));
}

async function renderers(latexTypesetter) {
  const { RenderMimeRegistry, standardRendererFactories } = await shared("@jupyterlab/rendermime");
  const registry = new RenderMimeRegistry({ initialFactories: standardRendererFactories, latexTypesetter });
  const offered = await exportsOf("renderers");
  if (has("@jupyterlab/vega5-extension")) offered.push((await shared("@jupyterlab/vega5-extension")).default);
  if (has("@jupyterlab/mermaid")) {
    const { MermaidManager, RenderedMermaid, rendererFactory } = await shared("@jupyterlab/mermaid");
    RenderedMermaid.manager = new MermaidManager();
    offered.push({ rendererFactory });
  }
  if (Object.keys(carried.widgets.state).length) offered.push({ rendererFactory: await widgetFactory(registry) });
  for (const { rendererFactory } of offered) registry.addFactory(rendererFactory, 0);
  return registry;
}

async function widgetFactory(registry) {
  const modules = new Map();
  const widgetRegistry = { registerWidget: ({ name, exports }) => modules.set(name, exports) };
  for (const plugin of await exportsOf("plugins")) {
    const wants = plugin.requires?.map((token) => token.name).join();
    if (wants === "jupyter.extensions.jupyterWidgetRegistry") await plugin.activate({}, widgetRegistry);
  }
  const { LabWidgetManager, WidgetRenderer } = await shared("@jupyter-widgets/jupyterlab-manager");
  class SavedWidgets extends LabWidgetManager {
    get kernel() { return null; }
    get restoredStatus() { return true; }
    async _get_comm_info() { return {}; }
    // Whatever version saved it, as a notebook from Colab has an older one.
    async loadClass(name, module) {
      const exports = modules.get(module);
      return (await (typeof exports === "function" ? exports() : exports))[name];
    }
  }
  const manager = new SavedWidgets(registry);
  await manager.set_state(carried.widgets);
  return { safe: false, mimeTypes: [WIDGET], createRenderer: (options) => new WidgetRenderer(options, manager) };
}

async function draw(registry, place, bundle) {
  const { Widget } = await shared("@lumino/widgets");
  const renderer = registry.createRenderer(registry.preferredMimeType(bundle.data, "any"));
  const standIn = [...place.children];
  Widget.attach(renderer, place);
  await renderer.renderModel(registry.createModel({ ...bundle, trusted: true }));
  standIn.forEach((each) => each.remove());
}

async function orMark(place, work) {
  try {
    await work();
  } catch (error) {
    const textContent = `Not in this page, as drawing it failed: ${error}`;
    place.prepend(Object.assign(document.createElement("span"), { className: "nbt-lost", role: "note", textContent }));
  }
}

const has = (name) => carried.packages.includes(name);
const all = (selector) => [...document.querySelectorAll(selector)];
let shared;

await orMark(document.body, async () => {
  shared = await sharedPackages();
  addStyleSheets();
  let typesetter;
  if (has("@jupyterlab/mathjax-extension")) {
    typesetter = new (await shared("@jupyterlab/mathjax-extension")).MathJaxTypesetter();
    // In order, as a macro that one defines holds for the later ones.
    for (const place of all(".jp-RenderedMarkdown, .jp-RenderedHTML:not(:has(.nbt, .jp-RenderedMarkdown)), .jp-RenderedLatex")) {
      await orMark(place, () => typesetter.typeset(place));
    }
  }
  if (!has("@jupyterlab/rendermime")) return;
  const registry = await renderers(typesetter);
  for (const place of all(".nbt-undrawn")) {
    await orMark(place, () => draw(registry, place, JSON.parse(place.firstChild.text)));
  }
  for (const place of all(".jp-Mermaid")) {
    await orMark(place, () => draw(registry, place, { data: { "text/vnd.mermaid": place.textContent.trim() } }));
  }
});
