// Enrolling and removing people, and choosing a claimed name.

import { createElement, formatCount, setText } from "./dom.js";

export class PeoplePanel {
  #renderedPeople = null;

  constructor(root, api, runAction) {
    this.api = api;
    this.runAction = runAction;
    this.form = root.querySelector("#enrolment-form");
    this.status = root.querySelector("#enrolment-status");
    this.enrolled = root.querySelector("#enrolled");
    this.claim = root.querySelector("#claim");
    this.select = this.claim.querySelector("select");
    this.limits = root.dataset;
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.form.ariaBusy !== "true") runAction(this.#enrol());
    });
    this.select.addEventListener("change", () => runAction(api.request("PUT", "/claim", { name: this.select.value })));
  }

  render({ people, has_own_people: hasOwnPeople, claimed }) {
    const serialized = JSON.stringify([people, hasOwnPeople]);
    if (serialized === this.#renderedPeople) return;
    this.#renderedPeople = serialized;
    this.enrolled.hidden = this.claim.hidden = !people.length;
    setText(
      this.enrolled.querySelector("h3"),
      hasOwnPeople ? "Your people" : "This server's people, until you enrol your own",
    );
    this.enrolled
      .querySelector("ul")
      .replaceChildren(...people.map((person) => this.#createItem(person, hasOwnPeople)));
    this.select.replaceChildren(new Option("Anyone enrolled", ""), ...people.map(([name]) => new Option(name, name)));
    this.select.value = claimed ?? "";
  }

  #createItem([name, photoCount], isRemovable) {
    const item = createElement(
      "li",
      {},
      createElement("bdi", {}, name),
      " ",
      createElement("small", {}, formatCount(photoCount, "photo")),
    );
    const onclick = () => this.runAction(this.#remove(name));
    if (isRemovable)
      item.append(createElement("button", { className: "fw-link", ariaLabel: `Remove ${name}`, onclick }, "Remove"));
    return item;
  }

  #showStatus(lines, isError = false) {
    this.status.classList.toggle("fw-error", isError);
    this.status.replaceChildren(...lines.map((line) => createElement("p", {}, line)));
  }

  #findInputError() {
    const { name, files } = this.form.elements;
    const totalBytes = [...files.files].reduce((sum, file) => sum + file.size, 0);
    if (!name.value.trim()) return [name, "Type the person's name first."];
    if (!files.files.length) return [files, "Choose at least one photo or video of this person."];
    if (files.files.length > this.limits.maxFiles || totalBytes > this.limits.maxBytes) {
      return [files, `Choose up to ${this.limits.maxFiles} files, of ${this.limits.maxBytes / 1e9} GB in all.`];
    }
    return [];
  }

  async #enrol() {
    const [invalidInput, message] = this.#findInputError();
    if (invalidInput) {
      invalidInput.focus();
      return this.#showStatus([message], true);
    }
    this.form.ariaBusy = "true";
    this.#showStatus(["Enrolling…"]);
    try {
      const { lines, added } = await (await this.api.request("POST", "/people", new FormData(this.form))).json();
      this.#showStatus(lines, !added);
      if (added) this.form.reset();
    } catch (error) {
      this.#showStatus([error.message], true);
    } finally {
      this.form.ariaBusy = "false";
    }
  }

  async #remove(name) {
    await this.api.request("DELETE", "/people", { name });
    this.#showStatus([`Removed ${name}.`]);
    this.form.elements.name.focus();
  }
}
