// DOM helpers. Text from users is only ever assigned to `textContent`.

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** A `fraction` of 0 or null shows the indeterminate state. */
export function setProgress(element, fraction) {
  if (fraction) element.value = fraction;
  else element.removeAttribute("value");
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Call `handlers[data-action]` with the clicked element, for every such element inside `root`. */
export function delegateClicks(root, handlers) {
  root.addEventListener("click", (event) => {
    const element = event.target.closest("[data-action]");
    if (!handlers[element?.dataset.action]) return;
    event.preventDefault();
    handlers[element.dataset.action](element);
  });
}
