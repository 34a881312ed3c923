const FRAME_MILLISECONDS = 250;

// The first click puts the best first. Cells with no value, and rows that are not ranked, stay last.
for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const isText = heading.classList.contains("text");
    const was = heading.getAttribute("aria-sort");
    const ascending = was ? was === "descending" : isText || heading.classList.contains("lower");
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const body = heading.closest("table").tBodies[0];
    const value = (row) => row.cells[heading.cellIndex].dataset.value;
    const isLast = (row) => value(row) === undefined || (!isText && row.classList.contains("unranked"));
    const order = isText ? (a, b) => value(a).localeCompare(value(b), "en", { numeric: true }) : (a, b) => value(a) - value(b);
    const rows = [...body.rows];
    const sorted = rows.filter((row) => !isLast(row)).sort((a, b) => (ascending ? order(a, b) : order(b, a)));
    body.append(...sorted, ...rows.filter(isLast));
  });
}

for (const player of document.querySelectorAll(".player")) {
  const [toggle, slider, shown] = [".toggle", "input", "output"].map((part) => player.querySelector(part));
  const frames = Number(slider.max);
  let timer = null;

  const step = (by) => {
    const frame = (slider.valueAsNumber - 1 + by + frames) % frames;
    slider.value = shown.value = frame + 1;
    player.style.setProperty("--frame", frame);
  };
  const play = (on) => {
    clearInterval(timer);
    timer = on ? setInterval(step, FRAME_MILLISECONDS, 1) : null;
    toggle.textContent = on ? "Pause" : "Play";
  };
  const stopAndStep = (by) => {
    play(false);
    step(by);
  };

  toggle.addEventListener("click", () => play(timer === null));
  slider.addEventListener("input", () => stopAndStep(0));
  for (const button of player.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => stopAndStep(Number(button.dataset.step)));
  }
  step(0);
  play(!matchMedia("(prefers-reduced-motion)").matches);
}
