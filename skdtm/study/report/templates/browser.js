(() => {
  const $ = (id) => document.getElementById(id);
  const data = JSON.parse($("browser-data").textContent);
  const strides = [data.shape[1] * data.shape[2], data.shape[2], 1];
  const bytes = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const element = (tag, textContent) =>
    Object.assign(document.createElement(tag), { textContent });
  let scan, map;

  // Axes run right, anterior and superior; the last two in view point up the page.
  function draw() {
    const axis = Number($("plane").value);
    const [across, up] = [0, 1, 2].filter((other) => other !== axis);
    const [width, height] = [data.shape[across], data.shape[up]];
    const picture = new ImageData(width, height);
    const start = $("slice").valueAsNumber * strides[axis];
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const voxel = start + x * strides[across] + (height - 1 - y) * strides[up];
        const size = Math.abs(map[voxel]) / 127;
        const heat = Math.max(0, 2 * size - 1);
        const colour = map[voxel] > 0
          ? [255, 45 + 180 * heat, 26 + 50 * heat]
          : [31 + 96 * heat, 111 + 118 * heat, 255];
        const alpha = $("opacity").valueAsNumber * size;
        const mixed = colour.map((c) => alpha * c + (1 - alpha) * scan[voxel]);
        picture.data.set([...mixed, 255], 4 * (y * width + x));
      }
    }
    const canvas = Object.assign($("slice-view"), { width, height });
    const longest = Math.max(data.extent[across], data.extent[up]);
    canvas.style.width = `${(84 * data.extent[across]) / longest}%`;
    canvas.style.aspectRatio = data.extent[across] / data.extent[up];
    canvas.getContext("2d").putImageData(picture, 0, 0);
    [$("side-left").textContent, $("side-right").textContent] = axis ? "LR" : "PA";
    $("slice-number").value = `${$("slice").valueAsNumber + 1} of ${data.shape[axis]}`;
  }

  function goToPeak() {
    const axis = Number($("plane").value);
    const size = data.shape[axis];
    const peak = map.reduce((top, v, i) => (Math.abs(v) > Math.abs(map[top]) ? i : top), 0);
    $("slice").max = size - 1;
    $("slice").value = map[peak] ? Math.floor(peak / strides[axis]) % size : size >> 1;
    draw();
  }

  function open(number) {
    const patient = data.patients[number];
    [scan, map] = [bytes(patient.scan), new Int8Array(bytes(patient.map).buffer)];
    $("patient").value = number;
    $("patient-facts").replaceChildren(
      ...patient.facts.flatMap(([name, value]) => [element("dt", name), element("dd", value)]),
    );
    for (const dot of $("likeness").children) {
      dot.classList.toggle("chosen", dot.dataset.patient === String(number));
    }
    goToPeak();
  }

  const classes = [...new Set(data.points.map((point) => point.predicted))].sort();
  const ink = (name) => data.palette[classes.indexOf(name) % data.palette.length];
  const linked = (point) => point.patient !== null;
  for (const point of data.points.sort((a, b) => linked(a) - linked(b))) {
    const dot = document.createElementNS($("likeness").namespaceURI, "circle");
    dot.setAttribute("cx", 100 * point.x);
    dot.setAttribute("cy", 100 - 100 * point.y);
    dot.setAttribute("r", linked(point) ? 2.8 : 1.2);
    dot.setAttribute("stroke", ink(point.predicted));
    dot.setAttribute("fill", point.right ? ink(point.predicted) : "white");
    if (linked(point)) {
      dot.dataset.patient = point.patient;
      dot.addEventListener("click", () => open(point.patient));
    }
    $("likeness").append(dot);
  }
  for (const name of classes) {
    const key = element("span", `● predicted ${name}`);
    key.style.color = ink(name);
    $("likeness-key").append(key);
  }

  data.patients.forEach((patient, i) => $("patient").add(new Option(patient.name, i)));
  $("patient").addEventListener("change", () => open($("patient").value));
  $("plane").addEventListener("change", goToPeak);
  $("slice").addEventListener("input", draw);
  $("opacity").addEventListener("input", draw);
  open(0);
})();
