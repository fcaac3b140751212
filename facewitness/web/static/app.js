// The page's controller: uploads files, polls the session's state, and keeps one scan selected.

import { Api } from "./api.js";
import { createElement, delegateClicks, formatCount, setText } from "./dom.js";
import { bindFileSources } from "./file-sources.js";
import { PeoplePanel } from "./people-panel.js";
import { ScanList, describeState, isActive } from "./scan-list.js";
import { Viewer } from "./viewer.js";

const MAX_CONCURRENT_UPLOADS = 2;
const BUSY_POLL_MS_PER_SCAN = 2; // a longer list takes longer to send and render
const IDLE_POLL_MS = 20_000;
const RETRY_POLL_MS = 2_000;

export class App {
  #api = new Api();
  #scans = [];
  #nextId = 1;
  #selected = null;
  #batch = []; // the latest files that were added together; shown while nothing is selected
  #skippedCount = 0;
  #connectionError = "";
  #knownVersion = "";
  #wakePoll = () => {};

  constructor(root) {
    const runAction = (request) => this.#runAction(request);
    const withScan = (handler) => (element) =>
      handler(this.#scans.find(({ id }) => id === Number(element.closest("[data-id]").dataset.id)));
    this.root = root;
    this.notice = root.querySelector("#notice");
    this.list = new ScanList(root, this.#api);
    this.viewer = new Viewer(root, this.#api, runAction);
    this.people = root.querySelector("#people") && new PeoplePanel(root, this.#api, runAction);
    bindFileSources(
      root,
      (files) => this.#addFiles(files),
      (message) => this.#showNotice(message),
    );
    delegateClicks(root, {
      open: withScan((scan) => this.#open(scan)),
      retry: withScan((scan) => this.#retry(scan)),
      remove: withScan((scan) => runAction(this.#remove(scan))),
      stop: withScan((scan) => runAction(this.#stop([scan]))),
      "stop-all": () => runAction(this.#stop(this.#scans.filter(isActive))),
      "dismiss-notice": () => this.#showNotice(""),
    });
    addEventListener("pagehide", () => this.#api.closeSession());
    addEventListener("pageshow", (event) => event.persisted && location.reload());
    document.addEventListener("visibilitychange", () => document.hidden || runAction());
    root.toggleAttribute("data-ready", true);
    this.#pollForever();
  }

  #addFiles(files) {
    const maxFiles = Number(this.root.dataset.maxFiles);
    const activeCount = this.#scans.filter(isActive).length;
    if (!files.length) return this.#showNotice("There are no photos or videos in that folder.");
    if (files.length + activeCount > maxFiles) {
      const inProgress = activeCount ? `, with ${activeCount} still in progress` : "";
      return this.#showNotice(
        `That is ${formatCount(files.length, "file")}${inProgress}. The limit is ${maxFiles} at a time, so none were added.`,
      );
    }
    this.#showNotice("");
    this.#skippedCount = 0;
    this.#batch = [];
    for (const source of files.toSorted((first, second) => first.name.localeCompare(second.name))) {
      const scan = { ...source, id: this.#nextId++, name: this.#createUniqueName(source.name), state: "uploading" };
      this.#scans.push(scan);
      this.#batch.push(scan);
    }
    this.#selected = files.length === 1 ? this.#batch[0] : null;
    this.#startUploads();
    this.list.revealRow(this.#batch[0]);
    this.viewer.reveal();
  }

  #createUniqueName(name) {
    const names = new Set(this.#scans.map((scan) => scan.name));
    let candidate = name;
    for (let number = 2; names.has(candidate); number++) candidate = name.replace(/(\.[^./]*)?$/, ` (${number})$1`);
    return candidate;
  }

  #startUploads() {
    const uploads = this.#scans.filter((scan) => scan.state === "uploading");
    const freeSlots = MAX_CONCURRENT_UPLOADS - uploads.filter((scan) => scan.abortController).length;
    for (const scan of uploads.filter((scan) => !scan.abortController).slice(0, freeSlots)) this.#upload(scan);
    this.#render();
  }

  async #upload(scan) {
    const { signal } = (scan.abortController = new AbortController());
    const maxBytes = Number(this.root.dataset.maxBytes);
    try {
      await null; // so that `finally` never re-enters #startUploads synchronously
      if (scan.file.size > maxBytes) throw new Error(`The file is larger than the limit of ${maxBytes / 1e9} GB.`);
      await this.#api.uploadScan(scan, (progress) => this.#render(Object.assign(scan, { progress })), signal);
      Object.assign(scan, { state: "queued", uploadedAt: performance.now() });
    } catch (error) {
      if (error.status === 415) this.#skip(scan);
      else Object.assign(scan, signal.aborted ? { state: "stopped" } : { state: "failed", note: error.message });
    } finally {
      scan.abortController = scan.progress = null;
      this.#startUploads();
      this.#runAction();
    }
  }

  #skip(scan) {
    this.#forget(scan);
    const count = ++this.#skippedCount;
    this.#showNotice(
      `Skipped ${formatCount(count, "file")} that ${count === 1 ? "is not a photo or video" : "are not photos or videos"}.`,
    );
  }

  #forget(scan) {
    this.#scans = this.#scans.filter((other) => other !== scan);
    this.#batch = this.#batch.filter((other) => other !== scan);
    if (this.#selected === scan) this.#selected = null;
  }

  #open(scan) {
    this.#selected = scan;
    this.#render();
    this.viewer.reveal();
    if (scan.state === "queued") this.#runAction(this.#api.request("POST", `/scans/${scan.id}/priority`));
  }

  #retry(scan) {
    Object.assign(scan, { state: "uploading", uploadedAt: null, revision: null, rank: null, note: null });
    this.#startUploads();
  }

  async #stop(scans) {
    for (const scan of scans.filter((scan) => scan.state === "uploading")) {
      scan.state = "stopped";
      scan.abortController?.abort();
    }
    await this.#api.request("POST", "/stop", { ids: scans.map((scan) => scan.id) });
  }

  async #remove(scan) {
    await this.#api.request("DELETE", `/scans/${scan.id}`);
    this.#forget(scan);
    this.#render();
    this.root.querySelector(this.#scans.length ? "[aria-current=true]" : "[data-action=choose-files]")?.focus();
  }

  async #runAction(request) {
    this.#render();
    await request?.catch((error) => this.#showNotice(error.message));
    this.#wakePoll(true);
  }

  #showNotice(message) {
    const button = createElement("button", { className: "fw-link" }, "Dismiss");
    button.dataset.action = "dismiss-notice";
    this.notice.replaceChildren(...(message ? [createElement("p", {}, message), button] : []));
    if (message) this.notice.scrollIntoView({ block: "nearest" });
  }

  async #pollForever() {
    for (;;) {
      const wake = new Promise((resolve) => (this.#wakePoll = resolve));
      const delay = await this.#poll();
      const wasWoken = await Promise.race([wake, new Promise((resolve) => setTimeout(resolve, delay, false))]);
      if (wasWoken) this.#knownVersion = ""; // so that the server answers without waiting for a change
    }
  }

  /** Apply the server's state, and return the milliseconds until the next poll. */
  async #poll() {
    const startTime = performance.now();
    let session;
    try {
      session = await (await this.#api.request("GET", `?known_version=${this.#knownVersion}`)).json();
    } catch (error) {
      if (error.status === 404) this.#handleLostSession();
      else if (this.#scans.some(isActive)) this.#setConnectionError(error.message);
      return RETRY_POLL_MS;
    }
    this.#setConnectionError("");
    this.#knownVersion = session.version;
    const states = new Map(session.scans.map((state) => [state.id, state]));
    const wasPending = !this.#selected || isActive(this.#selected);
    // A response to a request from before an upload finished may describe an earlier attempt.
    for (const scan of this.#scans.filter(({ uploadedAt }) => uploadedAt && uploadedAt <= startTime)) {
      Object.assign(scan, states.get(scan.id));
    }
    this.people?.render(session);
    this.#render();
    if (wasPending && this.#selected && !isActive(this.#selected)) this.#announce(this.#selected);
    const isBusy = this.#scans.some((scan) => isActive(scan) || scan.step);
    return isBusy ? BUSY_POLL_MS_PER_SCAN * this.#scans.length : IDLE_POLL_MS;
  }

  #setConnectionError(message) {
    if (message !== this.#connectionError) this.#showNotice(message);
    this.#connectionError = message;
  }

  #handleLostSession() {
    this.#api.forgetSession();
    for (const scan of this.#scans.filter((scan) => scan.uploadedAt)) {
      Object.assign(scan, {
        state: "lost",
        uploadedAt: null,
        revision: null,
        note: null,
        step: null,
        has_thumbnail: false,
      });
    }
    this.#render();
  }

  #announce(scan) {
    this.list.revealRow(scan); // its rank has just moved it
    setText(this.root.querySelector("#announcement"), `${scan.name}: ${describeState(scan) ?? scan.title}`);
  }

  #render() {
    this.root.toggleAttribute("data-empty", !this.#scans.length);
    if (!this.#selected && !this.#batch.some(isActive)) {
      const candidates = this.#batch.length ? this.#batch : this.#scans;
      [this.#selected] = candidates.toSorted((first, second) => (first.rank ?? 1e9) - (second.rank ?? 1e9));
    }
    this.list.render(this.#scans, this.#selected);
    if (this.#selected) this.viewer.renderScan(this.#selected);
    else this.viewer.renderBatch(this.#batch);
  }
}
