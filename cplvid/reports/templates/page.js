for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const ascending = heading.getAttribute("aria-sort") === "descending";
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const isBlank = (row) => cell(row).textContent === "";
    const order = heading.classList.contains("text")
      ? (a, b) => cell(a).textContent.localeCompare(cell(b).textContent)
      : (a, b) => cell(a).dataset.value - cell(b).dataset.value;
    const rows = [...body.rows];
    const filled = rows.filter((row) => !isBlank(row)).sort((a, b) => (ascending ? order(a, b) : order(b, a)));
    body.append(...filled, ...rows.filter(isBlank));
  });
}
