// Every way to hand over files: the two pickers, drag and drop, the clipboard and the examples.

import { delegateClicks } from "./dom.js";

const PASTE_HELP = "Copy a picture first, then press Ctrl+V (⌘V on a Mac) anywhere on this page.";
// Hidden files, macOS sidecars, and the pictures in earlier reports.
const IGNORED_PATH = /\/\.|\.facewitness\//;

/** `onFiles` receives a list of `{ file, name, isFromDirectory }`. */
export function bindFileSources(root, onFiles, onError) {
  const addFiles = (files) =>
    onFiles([...files].map((file) => describeFile(file, file.webkitRelativePath)).filter(Boolean));

  for (const input of root.querySelectorAll("#upload input")) {
    const takeFiles = () => {
      addFiles(input.files);
      input.value = "";
    };
    input.addEventListener("change", takeFiles);
    if (input.files.length) queueMicrotask(takeFiles); // chosen before this script loaded
  }

  delegateClicks(root, {
    "choose-files": () => root.querySelector("#file-input").click(),
    "choose-directory": () => root.querySelector("#directory-input").click(),
    paste: () => readClipboard().then(addFiles, () => onError(PASTE_HELP)),
    "scan-example": (button) => fetchExample(button).then(addFiles, () => onError("The example could not be loaded.")),
  });

  document.addEventListener("paste", (event) => {
    if (!event.clipboardData.files.length) return;
    event.preventDefault();
    addFiles(event.clipboardData.files);
  });

  const isForScan = (event) =>
    event.dataTransfer.types.includes("Files") && !event.target.matches?.("input[type=file]");
  document.addEventListener("dragover", (event) => {
    if (!isForScan(event)) return;
    event.preventDefault();
    root.toggleAttribute("data-dragging", true);
  });
  document.addEventListener("dragleave", () => root.removeAttribute("data-dragging"));
  document.addEventListener("drop", (event) => {
    root.removeAttribute("data-dragging");
    if (!isForScan(event)) return;
    event.preventDefault();
    readDroppedItems(event.dataTransfer.items).then(onFiles, () => onError("Those files could not be read."));
  });
}

function describeFile(file, relativePath) {
  if (relativePath && IGNORED_PATH.test(relativePath)) return null;
  return { file, name: relativePath || file.name, isFromDirectory: Boolean(relativePath) };
}

async function readClipboard() {
  const [item] = await navigator.clipboard.read();
  const blob = await item.getType(item.types.find((type) => type.startsWith("image/")));
  return [new File([blob], `pasted.${blob.type.split("/")[1]}`)];
}

async function fetchExample(button) {
  const response = await fetch(button.querySelector("img").src);
  if (!response.ok) throw new Error(`GET ${response.url} returned ${response.status}`);
  return [new File([await response.blob()], button.dataset.name)];
}

async function readDroppedItems(items) {
  const lists = [...items]
    .filter((item) => item.kind === "file")
    .map((item) =>
      item.webkitGetAsEntry()?.isDirectory ? readEntry(item.webkitGetAsEntry()) : describeFile(item.getAsFile()),
    );
  return (await Promise.all(lists)).flat().filter(Boolean);
}

async function readEntry(entry) {
  if (entry.isFile) return [describeFile(await new Promise(entry.file.bind(entry)), entry.fullPath.slice(1))];
  const reader = entry.createReader();
  const files = [];
  for (let children; (children = await new Promise(reader.readEntries.bind(reader))).length;) {
    files.push(...(await Promise.all(children.map(readEntry))).flat());
  }
  return files;
}
