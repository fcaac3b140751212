// The selected scan: its state until it has a result, and then the result that the server renders.

import { createElement, delegateClicks, setProgress, setText } from "./dom.js";
import { describeState, isActive } from "./scan-list.js";

const STATE_EXPLANATIONS = {
  queued: "Other files are being scanned. This one starts by itself.",
  running: "You can add more files or read other results in the meantime.",
  stopped: "No result was reached.",
  lost: "The server no longer holds this page's files. Yours is still on this device.",
};

const saveUrl = (href, download) => createElement("a", { href, download }).click();

export class Viewer {
  #scan = null;
  #revision = null;
  #partSources = new Map();
  #pendingSeekTime = null;

  /** `runAction` awaits a request, shows its error if it fails, and refreshes the page's state. */
  constructor(root, api, runAction) {
    this.api = api;
    this.runAction = runAction;
    this.element = root.querySelector("#viewer");
    this.status = root.querySelector("#status");
    this.result = root.querySelector("#result");
    delegateClicks(this.result, {
      "save-report": (button) => runAction(this.#saveReport(button)),
      "save-keyframe": (button) =>
        saveUrl(button.closest("figure").querySelector("img").src, `${this.#scan.name}.keyframe-${button.value}.jpg`),
      "follow-link": (link) => this.#followLink(link),
    });
    this.result.addEventListener("input", (event) => this.#seek(Number(event.target.value), false));
    this.result.addEventListener("change", (event) => this.#seek(Number(event.target.value), true));
    this.result.addEventListener("timeupdate", (event) => this.#movePlayheads(event.target), true);
  }

  /** Scroll the result's top into view, unless it already is in the upper part of the window. */
  reveal() {
    const { top } = this.element.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 3) this.element.scrollIntoView();
  }

  renderScan(scan) {
    this.#switchTo(scan);
    const hasResult = Boolean(scan.revision);
    if (hasResult && this.#revision !== scan.revision) this.#loadResult(scan);
    const isIdle = !isActive(scan);
    this.#renderStatus(
      (!hasResult || !isIdle) && {
        name: hasResult ? "" : scan.name,
        title: hasResult ? `Updating the comparison. ${describeState(scan)}` : describeState(scan),
        text: hasResult ? "" : (isIdle && scan.note) || STATE_EXPLANATIONS[scan.state],
        progress: isIdle ? undefined : (scan.progress ?? 0),
        button: isIdle ? ["Scan again", "retry"] : ["Stop", "stop"],
      },
    );
    this.status.classList.toggle("fw-compact", hasResult);
    this.#renderSteps();
  }

  renderBatch(scans) {
    this.#switchTo(null);
    const finishedCount = scans.filter((scan) => !isActive(scan)).length;
    this.status.classList.remove("fw-compact");
    this.#renderStatus({
      title: `Scanning ${scans.length} files`,
      text: `${finishedCount} finished. Open any row now, or wait for the most suspect file to open here.`,
      progress: finishedCount / scans.length,
      button: ["Stop", "stop-all"],
    });
  }

  #switchTo(scan) {
    if (this.#scan === scan && (scan?.revision || !this.#revision)) return;
    this.#scan = scan;
    this.#revision = this.#pendingSeekTime = null;
    this.#partSources.clear();
    this.result.replaceChildren();
    this.element.dataset.id = scan?.id ?? "";
  }

  #renderStatus(status) {
    this.status.hidden = !status;
    if (!status) return;
    const [progress, button] = this.status.querySelectorAll("progress, button");
    setText(this.status.querySelector("bdi"), status.name ?? "");
    setText(this.status.querySelector("h2"), status.title);
    setText(this.status.querySelector(".fw-status-text"), status.text ?? "");
    progress.hidden = status.progress === undefined;
    setProgress(progress, status.progress);
    setText(button, status.button[0]);
    button.dataset.action = status.button[1];
  }

  #renderSteps() {
    for (const step of this.result.querySelectorAll("[data-step]")) {
      setProgress(step.querySelector("progress"), step.dataset.step === this.#scan.step && this.#scan.step_progress);
    }
  }

  async #loadResult(scan) {
    const revision = (this.#revision = scan.revision);
    const isCurrent = () => this.#scan === scan && this.#revision === revision;
    try {
      const html = await (await this.api.request("GET", `/scans/${scan.id}`)).text();
      if (!isCurrent()) return;
      this.#replaceChangedParts(createElement("template", { innerHTML: html }).content.children);
      this.runAction(); // opening a result starts its pictures, so poll for them
    } catch {
      if (isCurrent()) this.#revision = null; // the next poll retries
    }
  }

  /** Unchanged parts stay in the DOM, so that playback, focus and expanded cards survive an update. */
  #replaceChangedParts(parts) {
    const focusedId = this.result.contains(document.activeElement) && document.activeElement.id;
    const openStates = [...this.result.querySelectorAll("details[id]")].map(({ id, open }) => [id, open]);
    for (const part of [...parts]) {
      const [name, source] = [part.dataset.part, part.outerHTML];
      if (this.#partSources.get(name) === source) continue;
      this.#partSources.set(name, source);
      const previous = this.result.querySelector(`[data-part=${name}]`);
      if (previous) previous.replaceWith(part);
      else this.result.append(part);
      const video = part.querySelector("video");
      if (video) this.#pendingSeekTime ??= Number(video.dataset.center);
    }
    for (const [id, open] of openStates) document.getElementById(id)?.toggleAttribute("open", open);
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
    if (this.#pendingSeekTime !== null) this.#seek(this.#pendingSeekTime, false);
  }

  #followLink(link) {
    const target = document.getElementById(link.hash.slice(1));
    this.result.querySelector(".fw-highlighted")?.classList.remove("fw-highlighted");
    target.classList.add("fw-highlighted");
    if (target.matches("details")) target.open = true;
    (target.querySelector("summary") ?? target).focus({ preventScroll: true });
    target.scrollIntoView({ block: target.matches("details") ? "nearest" : "center" });
  }

  /** A clip covers part of a long video. With `mayRequestClip`, a `time` outside it requests a clip around `time`. */
  #seek(time, mayRequestClip) {
    const video = this.result.querySelector("video");
    const isInClip = video && time >= video.dataset.start && time <= video.dataset.end;
    this.#pendingSeekTime = isInClip ? null : time;
    if (isInClip) {
      video.currentTime = time - video.dataset.start;
      if (mayRequestClip) video.scrollIntoView({ block: "nearest" });
    } else if (mayRequestClip) {
      this.runAction(this.api.request("POST", `/scans/${this.#scan.id}/clip`, { time }));
    }
  }

  #movePlayheads(video) {
    if (this.#pendingSeekTime !== null) return;
    for (const slider of this.result.querySelectorAll(".fw-seek"))
      slider.value = Number(video.dataset.start) + video.currentTime;
  }

  async #saveReport(button) {
    if (button.ariaBusy === "true") return;
    const { id, name } = this.#scan;
    const label = button.querySelector("span");
    const idleText = label.textContent;
    [button.ariaBusy, label.textContent] = ["true", "Preparing…"];
    try {
      const href = URL.createObjectURL(await (await this.api.request("GET", `/scans/${id}/report`)).blob());
      saveUrl(href, `${name}.report.html`);
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } finally {
      [button.ariaBusy, label.textContent] = ["false", idleText];
    }
  }
}
