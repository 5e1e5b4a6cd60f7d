// Keeps what the viewer is pressing or reading in its place, while what is above it grows or shrinks.

let pressed = null;

addEventListener("click", ({ target }) => (pressed = target.closest("tbody button")), true);

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return element.isConnected && bottom > 0 && top < innerHeight;
}

/** Call it before the page changes, and what it returns afterwards. */
export function holdStill() {
  const anchor =
    pressed && isOnScreen(pressed)
      ? pressed
      : scrollY > 0 && [...document.querySelectorAll(".arms tbody tr"), ...document.querySelectorAll(".card")].find(isOnScreen);
  if (!anchor) return () => {};
  const { top } = anchor.getBoundingClientRect();
  return () => {
    const moved = anchor.isConnected ? anchor.getBoundingClientRect().top - top : 0;
    if (Math.abs(moved) >= 1) scrollBy(0, moved);
  };
}
