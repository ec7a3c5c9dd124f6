// Every figure was worked out and worded when the page was drawn. This only puts them in place.
for (const control of document.querySelectorAll(".control")) {
  const { shared, stops } = JSON.parse(control.dataset.views);
  const [prevalence, threshold] = control.querySelectorAll("input");

  const show = () => {
    const [ofStop, columns] = stops[prevalence.value];
    const view = { ...ofStop };
    for (const [name, column] of Object.entries({ ...shared, ...columns })) {
      const values = column.split("|");
      view[name] = values[threshold.value] ?? values.at(-1);
    }
    for (const text of control.querySelectorAll("[data-text]")) text.textContent = view[text.dataset.text];
    for (const line of control.querySelectorAll("[data-path]")) {
      line.firstElementChild.setAttribute("d", view[line.dataset.path]);
    }
    prevalence.setAttribute("aria-valuetext", view.prevalence);
    threshold.setAttribute("aria-valuetext", view.threshold);
  };
  control.addEventListener("input", show);
  // After Back, a browser puts the handles where they were, later than this script runs.
  addEventListener("pageshow", () => setTimeout(show));
  // The keyboard's focus would bring only the slider on screen. A pointer must not have it move.
  control.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) control.scrollIntoView();
  });
  show();
  control.querySelector(".sliders").hidden = false;
}

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
