// The list of this visitor's scans.

import { formatCount, setProgress, setText } from "./dom.js";

export const isActive = (scan) => ["uploading", "queued", "running"].includes(scan.state);

export function describeState(scan) {
  const percentage = scan.progress ? ` ${Math.floor(100 * scan.progress)}%` : "";
  return {
    uploading: scan.abortController ? `Uploading${percentage}` : "Waiting to upload",
    queued: scan.position ? `Queued: number ${scan.position} in line` : "Queued",
    running: `Scanning${percentage}`,
    stopped: "Stopped",
    failed: "Failed",
    lost: "Deleted from the server",
  }[scan.state];
}

export class ScanList {
  #rows = new Map();

  constructor(root, api) {
    this.api = api;
    this.section = root.querySelector("#scans");
    this.list = root.querySelector("#scan-list");
    this.template = root.querySelector("#row-template li");
    root.querySelector("#row-template").remove();
  }

  /** Finished scans come first, in the server's order of suspicion. */
  render(scans, selected) {
    const focused = document.activeElement;
    for (const [scan, row] of this.#rows) {
      if (scans.includes(scan)) continue;
      row.remove();
      this.#rows.delete(scan);
    }
    const getRank = (scan) => scan.rank ?? scans.length + scan.id;
    scans
      .toSorted((first, second) => getRank(first) - getRank(second))
      .forEach((scan, index) => {
        const row = this.#renderRow(scan, scan === selected);
        if (this.list.children[index] !== row) this.list.insertBefore(row, this.list.children[index] ?? null);
      });
    if (document.activeElement === document.body) focused.focus({ preventScroll: true }); // moving a row blurs it
    this.#renderHeader(scans);
  }

  /** Scroll the list, but not the page, to the scan's row. */
  revealRow(scan) {
    const { offsetTop, offsetHeight } = this.#rows.get(scan);
    const minScrollTop = offsetTop + offsetHeight - this.list.clientHeight;
    this.list.scrollTop = Math.min(offsetTop, Math.max(minScrollTop, this.list.scrollTop));
  }

  #renderHeader(scans) {
    const countScans = (...states) => scans.filter((scan) => states.includes(scan.state)).length;
    const counts = {
      done: countScans("done"),
      "in progress": scans.filter(isActive).length,
      stopped: countScans("stopped"),
      failed: countScans("failed"),
    };
    const parts = Object.entries(counts).flatMap(([label, count]) => (count ? [`${count} ${label}`] : []));
    setText(this.section.querySelector("#scan-counts"), `${formatCount(scans.length, "file")}: ${parts.join(", ")}`);
    this.section.querySelector("[data-action=stop-all]").hidden = counts["in progress"] < 2;
    this.section.querySelector(".fw-scans-footer").hidden = scans.filter((scan) => scan.revision).length < 2;
    for (const link of this.section.querySelectorAll("[data-table]"))
      link.href = this.api.getUrl(`/table.${link.dataset.table}`);
  }

  #renderRow(scan, isSelected) {
    if (!this.#rows.has(scan)) this.#rows.set(scan, this.template.cloneNode(true));
    const row = this.#rows.get(scan);
    const select = (selector) => row.querySelector(selector);
    const stateText = describeState(scan);
    row.className = `fw-row ${(!stateText && scan.verdict) || ""}`;
    Object.assign(row.dataset, { id: scan.id, state: scan.state });
    select(".fw-row-open").setAttribute("aria-current", isSelected);
    select(".fw-row-open").title = scan.name;
    setText(select(".fw-row-name"), scan.name);
    setText(select(".fw-row-title"), stateText ?? scan.title);
    setText(select(".fw-row-note"), (!isActive(scan) && scan.note) || "");
    setText(select(".fw-row-probability"), (!stateText && scan.probability) || "");
    const image = select("img");
    image.hidden = !scan.has_thumbnail;
    if (scan.has_thumbnail && !image.src) image.src = this.api.getUrl(`/scans/${scan.id}/thumbnail`);
    const label = isActive(scan) ? "Stop" : "Remove"; // one button for both, so that it keeps the focus
    Object.assign(select(".fw-icon-button"), { title: label, ariaLabel: `${label} ${scan.name}` });
    select(".fw-icon-button").dataset.action = label.toLowerCase();
    select("progress").hidden = scan.state !== "running" && !scan.abortController;
    setProgress(select("progress"), scan.progress);
    return row;
  }
}
